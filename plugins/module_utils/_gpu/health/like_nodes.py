"""Compares a node's number of GPUs with that of the nodes like it.

A GPU that fails at boot shows nowhere else, because the labels and the capacity count only the GPUs that are there.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from ..._common.text import counted
from ..._kube.objects import Node
from ..clouds import INSTANCE_TYPE, cloud_pool
from ..labels import PRODUCT
from ..mig.models import bare_product
from ..supply.counts import gpus_now
from .signs import Sign


class LikeNodes:
    """Nodes are alike if they have the same instance type, GPU model, number of CPUs and cloud pool."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._counts: dict[object, Counter[int]] = defaultdict(Counter)
        for node in nodes:
            if count := gpus_now(node):
                self._counts[_likeness(node)][count] += 1

    def sign_of(self, node: Node) -> Sign | None:
        """Return a sign if like nodes have more GPUs, and their number of GPUs is at least as common as this node's.

        Without an instance type, a node with half the GPUs or fewer is taken for another model of server.
        """
        counts = self._counts.get(_likeness(node), Counter())
        if len(counts) < 2 or not 0 < (count := gpus_now(node)) < (most := max(counts)):
            return None
        if counts[count] > counts[most] or (2 * count <= most and not _has_instance_type(node)):
            return None
        others = "1 node like it has" if counts[most] == 1 else f"{counts[most]} nodes like it have"
        return Sign(f"It has {counted(count, 'GPU')}, where {others} {most}.")


def _likeness(node: Node) -> object:
    labels = node.labels
    return labels.get(INSTANCE_TYPE), bare_product(labels.get(PRODUCT, "")), node.cpus, cloud_pool(labels)


def _has_instance_type(node: Node) -> bool:
    """Return whether the label names a real instance type. k3s and RKE2 put their own name into it."""
    return node.labels.get(INSTANCE_TYPE, "") not in ("", "k3s", "rke2")
