"""Tells a node that is still starting from one that has stalled."""

from __future__ import annotations

from ..._kube.pods import Pod
from ..fleet import GpuNode
from ..operands import Operand, operand_of
from ..supply.plugins import REPORT_ALLOWANCE
from . import causes
from .causes import Cause, Diagnosis

START_ALLOWANCE = 600  # seconds for an operand to start, from the last sign of progress on the node
SETUP_ALLOWANCE = 120  # seconds for a pod to be created, to get its volumes, and for containerd to restart under it
CRASH_LOOP_RESTARTS = 3  # operands fail once or twice while their dependencies are starting
VALIDATORS_PODS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator")  # by their app


def slow_or_stalled(node: GpuNode, transient: Cause, evidence: str) -> Diagnosis:
    """Return the transient cause `transient`, or `operand-not-ready` if the node has made no progress for too long."""
    is_stalled = seconds_without_progress(node) > START_ALLOWANCE
    return (causes.OPERAND_NOT_READY if is_stalled else transient).on(node, evidence)


def may_lag(node: GpuNode) -> bool:
    """Return whether an operand has changed so recently that what the node offers may not show it yet."""
    return bool(node.pods) and seconds_without_progress(node) <= REPORT_ALLOWANCE


def seconds_without_progress(node: GpuNode) -> float:
    """Return the seconds since any of the node's operand pods was last created, deleted or became Ready."""
    return node.now - max(filter(None, map(_last_progress, node.pods)), default=node.node.created)


def _last_progress(pod: Pod) -> float | None:
    """Return when the pod last made progress, or None.

    What a failing pod repeats again and again does not count, because that would postpone every deadline.
    """
    if pod.labels.get("app") in VALIDATORS_PODS or pod.phase == "Failed":
        return None
    flaps = operand_of(pod.labels) in (Operand.OTHER, None) and any(
        container.restarts >= CRASH_LOOP_RESTARTS for container in pod.containers
    )
    return max(pod.created, pod.deletion_deadline or 0, pod.ready_changed if pod.ready and not flaps else 0)
