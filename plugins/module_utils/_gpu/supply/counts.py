"""Counts a node's GPUs before and after work, to notice a lost GPU.

The node's labels cannot show a loss, because they count only the GPUs that are still there.
"""

from __future__ import annotations

from contextlib import suppress

from ..._common import stored
from ..._kube.objects import Node
from ..labels import COUNT, counts_mig_devices
from ..mig import applied
from . import dra
from .registers import ANNOTATIONS, registered_gpus
from .resources import PASSTHROUGH, in_gpus, known


def gpus_now(node: Node) -> int:
    """Return the number of physical GPUs that the node shows now, or zero if that is unknown.

    Under the MIG strategy `single` the count label counts MIG devices, so the number then comes from the layout in our
    MIG annotation.
    """
    passed = {name: n for name, n in node.allocatable.items() if (row := known(name)) and row.kind == PASSTHROUGH}
    if found := dra.gpu_count(node) or int(in_gpus(passed)):
        return found
    if counts_mig_devices(node):
        return len(applied.recorded_layout(node))
    count = node.labels.get(COUNT, "")
    return int(count) if count.isdigit() else max(len(registered_gpus(node, kind)) for kind in ANNOTATIONS)


def gpus_before(node: Node) -> int:
    """Return the number of GPUs that the node had when a rollout took it out of service, or zero if in service."""
    with suppress(KeyError, stored.UnreadableFormat):
        place = stored.Place.on_node(node.name, stored.ROLLOUT)
        text = node.annotations[stored.ROLLOUT]
        return int(stored.unpack(text, place, {"gpus": stored.COUNT}, stored.ROLLOUT_FORMAT)["gpus"])
    return 0
