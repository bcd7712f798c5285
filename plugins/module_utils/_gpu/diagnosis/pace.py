"""Tells a node that is still starting from one that has stalled."""

from __future__ import annotations

from ..fleet import GpuNode
from . import causes
from .causes import Cause, Diagnosis

START_ALLOWANCE = 600  # seconds for an operand to start, from the last sign of progress on the node
REPORT_ALLOWANCE = 60  # seconds for the kubelet to report the resources of a Ready device plugin


def slow_or_stalled(node: GpuNode, passing: Cause, evidence: str) -> Diagnosis:
    """Return the transient cause `passing`, or `operand-not-ready` if the node has made no progress for too long."""
    is_stalled = seconds_without_progress(node) > START_ALLOWANCE
    return (causes.OPERAND_NOT_READY if is_stalled else passing).on(node, evidence)


def may_lag(node: GpuNode) -> bool:
    """Return whether an operand has changed so recently that what the node offers may not show it yet."""
    return bool(node.pods) and seconds_without_progress(node) <= REPORT_ALLOWANCE


def seconds_without_progress(node: GpuNode) -> float:
    """Return the seconds since any of the node's operand pods was last created, deleted or became Ready."""
    signs = [(pod.created, pod.deletion_deadline or 0, pod.ready_changed if pod.ready else 0) for pod in node.pods]
    return node.now - max(map(max, signs), default=node.node.created)
