"""Restarts and pauses the operands of a drained node, for the works that change its GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .._common.text import listed
from .._gpu.fleet import GpuNode
from .._gpu.mig import manager
from .._gpu.operands import Operand
from .._rollout.work import ClaimedNode


def restart(claimed: ClaimedNode, node: GpuNode, *operands: Operand) -> None:
    """Delete the operands' pods, and wait until they are gone. Their DaemonSets then make new ones."""
    pods = [pod for operand in operands if (pod := node.pod(operand))]
    for pod in pods:
        claimed.delete(pod)
    old = {pod.uid for pod in pods}
    claimed.wait(lambda now: next((f"{pod.name} is stopping" for pod in now.pods if pod.uid in old), None))


@contextmanager
def clients_paused(claimed: ClaimedNode, node: GpuNode) -> Iterator[GpuNode]:
    """Stop the operands that hold the GPUs during the `with` block. The node then gets a new device plugin."""
    set_labels(claimed, manager.pausing(node.node))
    try:
        yield claimed.wait(lambda now: _clients_running(claimed, now))
    finally:
        set_labels(claimed, manager.resuming(claimed.read().node, manager.PAUSED_BY_US))


def set_labels(claimed: ClaimedNode, labels: Mapping[str, str | None]) -> None:
    """Set the node's labels, through which the operands are steered. A value of None removes its label."""
    if labels:
        claimed.patch({"metadata": {"labels": dict(labels)}})


def _clients_running(claimed: ClaimedNode, node: GpuNode) -> str | None:
    """Return which paused pods are still running.

    Third parties' DaemonSets, in any namespace, follow the labels too.
    """
    clients = [pod.key for pod in claimed.read_pods() if manager.is_paused_client(pod, node.node)]
    return f"{listed(clients)} to stop" if clients else None
