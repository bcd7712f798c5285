"""Whether a node's GPUs reach pods, how many it has, and what it should offer for them."""

from __future__ import annotations

from enum import Enum, auto

from .. import labels
from ..fleet import GpuNode
from ..mig.layout import gpu_count
from ..operands import Operand
from ..sharing.settings import with_sharing
from . import dra, registers
from .kinds import DECLARED, DEVICE_PLUGIN, DRA, PASSTHROUGH, UNKNOWN, gets_operators_plugin, kind_of
from .resources import can_serve_a_pod, in_gpus


class Supply(Enum):
    SERVING = auto()
    OUT = auto()
    UNKNOWN = auto()  # we cannot see how its GPUs reach pods, so it counts as serving


def supply_of(node: GpuNode) -> Supply:
    """Return whether a new pod could get a GPU on the node, leaving cordons and taints aside."""
    if can_serve_a_pod(node.allocatable_gpus) and not DRA.is_configured(node):
        return Supply.SERVING
    kind = kind_of(node)
    if kind is UNKNOWN or (kind is DRA and node.node.slices is None):
        return Supply.UNKNOWN
    is_stopped = DRA.is_configured(node) and not node.is_running(Operand.DRA_PLUGIN)  # its slices outlive it
    return Supply.SERVING if kind is DRA and dra.offered(node.node) and not is_stopped else Supply.OUT


def physical_gpus(node: GpuNode) -> int | None:
    """Return the number of GPUs that the node shows, or None if nothing tells it."""
    kind = kind_of(node)
    if kind is DRA:
        return dra.gpu_count(node.node) or None
    if registered := registers.registered_gpus(node.node, kind.name):
        return len(registered)
    if kind is PASSTHROUGH:  # the labels are left from a time when the node had a driver
        return int(in_gpus(node.allocatable_gpus)) or None
    if kind is DEVICE_PLUGIN and _has_only_whole_gpus(node):
        # The label counts the GPUs of one model only, and a plugin on the host may come without any labels.
        labelled, by_resources = gpu_count(node) or 0, sum(node.allocatable_gpus.values()) // _replicas(node)
        is_multiple = labelled and by_resources % labelled == 0 and not gets_operators_plugin(node)
        return (labelled if is_multiple else max(labelled, by_resources)) or None
    by_resources = int(in_gpus(node.allocatable_gpus)) if kind is DECLARED else 0
    return gpu_count(node) or by_resources or None


def _replicas(node: GpuNode) -> int:
    """Return how many resources NVIDIA's plugin offers for one whole GPU, by its label or else by its config."""
    labelled = node.labels.get(labels.REPLICAS, "")
    return max(int(labelled) if labelled.isdigit() else sum(with_sharing(node, {labels.WHOLE_GPU: 1}).values()), 1)


def expected_whole_gpus(node: GpuNode) -> dict[str, int] | None:
    """Return what NVIDIA's plugin should offer on a node without MIG devices, or None if that cannot be known.

    We read the sharing config of the operator's plugin only. For any other, the node's labels have to tell.
    """
    count = gpu_count(node)
    # A GPU in MIG mode that has lost its devices offers nothing, and shows in no label.
    may_be_sliced = labels.selects_mig(node.node) and node.labels.get(labels.MIG_CAPABLE) != "false"
    if not count or may_be_sliced or kind_of(node) is not DEVICE_PLUGIN or not _has_only_whole_gpus(node):
        return None
    if gets_operators_plugin(node):
        return with_sharing(node, {labels.WHOLE_GPU: count})
    return {next(iter(node.allocatable_gpus), labels.WHOLE_GPU): count * _replicas(node)}


def _has_only_whole_gpus(node: GpuNode) -> bool:
    is_mixed = any(name.startswith(labels.MIG_RESOURCE) for name in node.node.capacity)
    return not is_mixed and not labels.counts_mig_devices(node.node)
