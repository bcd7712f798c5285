"""Finds operand pods that are stuck Terminating. The driver and MIG managers wait for them, so the node stalls."""

from __future__ import annotations

from ..._kube.pods import Pod
from ..fleet import GpuNode
from ..labels import MIG_STATE
from ..operands import Operand, operand_of

STUCK_FOR = 120.0


def overdue_by(pod: Pod, now: float) -> float:
    """Return the seconds since the pod's deletion deadline, or minus infinity if the pod is not being deleted."""
    return now - pod.deletion_deadline if pod.deletion_deadline is not None else float("-inf")


def stuck_pods(node: GpuNode, stuck_for: float = STUCK_FOR) -> list[Pod]:
    """Return the node's operand pods that still exist `stuck_for` seconds after their deletion deadline.

    The list is empty for a node that is not Ready: there the cause is a kubelet that does not report, and the pods'
    processes may well be running.
    """
    overdue = [pod for pod in node.pods if overdue_by(pod, node.now) >= stuck_for and operand_of(pod.labels)]
    return overdue if node.node.ready else []


def why_not_forced(pod: Pod, forces_drivers: bool = False, removes_finalizers: bool = False) -> str | None:
    """Return why the pod must not be force-deleted, or None if it may be.

    A forced delete removes the Pod object, but does not stop the pod's processes.
    """
    if operand_of(pod.labels) is Operand.DRIVER and not forces_drivers:
        return f"{pod.name} is a driver pod, whose process may hold the driver's lock; reboot, or set force_driver_pods"
    if pod.finalizers and not removes_finalizers:
        return f"{pod.name} is held by the finalizer {', '.join(pod.finalizers)}; remove_finalizers overrules its owner"
    return None


def blocked_manager(node: GpuNode) -> str | None:
    """Return the name of the NVIDIA manager that may be waiting for the node's pods to terminate, or None."""
    pod = node.pod(Operand.DRIVER)
    if pod and any(container.is_init and not container.ready for container in pod.containers):
        return "the driver manager"
    return "the MIG manager" if node.labels.get(MIG_STATE) == "pending" else None
