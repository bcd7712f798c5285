"""Counts a node's GPUs before and after work, to notice a lost GPU.

The node's labels cannot show a loss, because they count only the GPUs that are still there.
"""

from __future__ import annotations

from contextlib import suppress

from .._common import stored
from .._kube.objects import Node
from .labels import COUNT, PRODUCT
from .mig import applied


def gpus_now(node: Node) -> int:
    """Return the number of physical GPUs that the node shows now, or zero if that is unknown.

    Under the MIG strategy `single` the count label counts MIG devices, so the number then comes from the layout in our
    MIG annotation.
    """
    count = node.labels.get(COUNT, "")
    if "-MIG-" in node.labels.get(PRODUCT, ""):
        return len(applied.recorded_layout(node))
    return int(count) if count.isdigit() else 0


def gpus_before(node: Node) -> int:
    """Return the number of GPUs that the node had when a rollout took it out of service, or zero if in service."""
    with suppress(KeyError, stored.UnreadableFormat):
        place = stored.Place.on_node(node.name, stored.ROLLOUT)
        text = node.annotations[stored.ROLLOUT]
        return int(stored.unpack(text, place, {"gpus": stored.COUNT}, stored.ROLLOUT_FORMAT)["gpus"])
    return 0
