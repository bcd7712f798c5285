"""The checks of a diagnosis that concern DRA: the GPUCluster, and the node's ResourceSlices."""

from __future__ import annotations

from ..._common.text import listed
from ..._kube.objects import condition
from ..drivers.versions import other_loaded_version, running_version
from ..fleet import GpuNode
from ..operands import Operand
from ..operator import Operator
from ..supply import dra
from . import causes
from .causes import Diagnosis
from .pace import may_lag, slow_or_stalled
from .quoting import quoted

WAITS_FOR_PODS = "OperandNotReady"  # true of the whole cluster while any one node starts, so it says nothing


def gpu_cluster_error(operator: Operator | None) -> str | None:
    """Return a sentence with the error that the GPUCluster reports, or None."""
    if not operator or not operator.policy or not operator.uses_dra:
        return None
    error = condition(operator.policy.body, "Error")
    if error.get("status") != "True" or error.get("reason") == WAITS_FOR_PODS:
        return None
    said = quoted(str(error.get("message", "")))
    return f"The GPUCluster {operator.policy.name} reports {error.get('reason')}: {said}."


def check_gpu_cluster(node: GpuNode) -> Diagnosis | None:
    """Return a diagnosis if an error of the GPUCluster has left the node without a kubelet plugin."""
    error = gpu_cluster_error(node.operator)
    return causes.GPU_CLUSTER_ERROR.on(node, error) if error and not node.pod(Operand.DRA_PLUGIN) else None


def check_slices(node: GpuNode) -> Diagnosis | None:
    """Return a diagnosis unless the node's slices are complete, come from its present driver, and have no taints."""
    if node.operator and node.operator.uses_dra and not node.operator.daemonsets_of(Operand.DRA_PLUGIN):
        return slow_or_stalled(node, causes.OPERAND_STARTING, "The GPUCluster has no kubelet plugin DaemonSet.")
    if node.node.slices is None:
        return causes.DRA_NOT_VERIFIED.on(node, "DRA offers its GPUs, and this identity may not list ResourceSlices.")
    if problem := _why_not_current(node):
        return (causes.OPERAND_STARTING if may_lag(node) else causes.SLICES_MISSING).on(node, problem)
    if tainted := [f"{device.name} ({', '.join(device.taints)})" for device in dra.devices(node.node) if device.taints]:
        return causes.DEVICE_UNHEALTHY.on(node, f"Its ResourceSlices taint {listed(tainted)}.")
    return None


def _why_not_current(node: GpuNode) -> str | None:
    if not dra.devices(node.node):
        return f"It has no ResourceSlice with a device of {dra.DRIVER}."
    if not dra.is_complete(node.node):
        return "Only a part of its newest ResourceSlices has been published."
    version = running_version(node) if node.has_ready_driver_pod else None
    if version and (published := other_loaded_version(node, version)):
        return f"It still reports driver {published}, but its driver pod has {version}."
    return None
