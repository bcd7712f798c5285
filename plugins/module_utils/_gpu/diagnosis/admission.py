"""Reports the GPU pods that a kubelet has rejected. Its node can look healthy, while every new pod there fails."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Callable

from ..._common.outcome import Finding, Severity
from ..._common.text import counted
from ..._common.times import DAY, format_age
from ..._kube.pods import Pod
from ..fleet import Fleet, GpuNode
from ..operands import Operand, operand_of
from ..supply.plugins import REPORT_ALLOWANCE
from ..supply.resources import gpu_resources
from . import causes
from .trouble import Trouble

REJECTED, OUT_OF = "UnexpectedAdmissionError", "OutOf"
BEFORE_THE_PLUGIN = ("no healthy devices present", "unregistered device")  # as after a reboot
FORGOTTEN_AFTER = DAY
LEFTOVERS = (
    "The node has recovered. The failed pods stay until they are deleted; this lists them: "
    "kubectl get pods -A --field-selector status.phase=Failed"
)


def admission_findings(
    fleet: Fleet, names: Iterable[str], failed: Iterable[Pod], pods_on: Callable[[str], Sequence[Pod]]
) -> Iterator[Finding]:
    """Yield a finding for each of these nodes that has rejected GPU pods, or only a note if the node has recovered."""
    wanted, rejected = set(names) & fleet.nodes.keys(), defaultdict(list)
    for pod in failed:
        if pod.node in wanted and not operand_of(pod.labels) and _was_denied_a_gpu(pod, fleet):
            rejected[pod.node].append(pod)
    for name, pods in sorted(rejected.items()):
        node, last = fleet.gpu_node(name), max(pods, key=_rejected_at)
        subject = (
            f"Its kubelet has rejected {counted(len(pods), 'GPU pod')}. The last was {last.key}, "
            f"{format_age(node.now - _rejected_at(last))} ago, with {last.reason}:"
        )
        trouble = Trouble.from_message(subject, last.message, last.namespace)
        finding = causes.ADMISSION_FAILING.on(node, trouble.evidence, remedy=trouble.remedy).finding
        if _has_recovered(node, last, pods_on):
            yield replace(finding, severity=Severity.INFO, remedy=LEFTOVERS)
        elif last.reason == REJECTED:
            yield finding
        else:  # a pod that found the GPUs taken has lost a race, or has bypassed the scheduler
            yield replace(finding, severity=Severity.WARNING)


def _was_denied_a_gpu(pod: Pod, fleet: Fleet) -> bool:
    asked = gpu_resources(pod.amounts, fleet.nodes[pod.node])
    return bool(asked) if pod.reason == REJECTED else any(pod.reason == OUT_OF + name for name in asked)


def _rejected_at(pod: Pod) -> float:
    return max(pod.created, pod.started, pod.ready_changed)


def _has_recovered(node: GpuNode, last: Pod, pods_on: Callable[[str], Sequence[Pod]]) -> bool:
    """Return whether the last rejection no longer matters.

    That is so if it is old, if the node or its plugin has restarted since, or if a pod with as many GPUs has started.
    """
    at, plugin = _rejected_at(last), node.pod(Operand.PLUGIN)
    restarted = max(node.node.ready_changed, plugin.ready_changed if plugin and plugin.ready else 0)
    margin = 0 if any(text in last.message for text in BEFORE_THE_PLUGIN) else REPORT_ALLOWANCE
    if node.now - at > FORGOTTEN_AFTER or (node.resources and restarted > at + margin):
        return True
    asked = gpu_resources(last.amounts, node.node)
    later = (pod for pod in pods_on(node.name) if pod.started > at and pod.phase in ("Running", "Succeeded"))
    return any(all(pod.amounts.get(name, 0) >= count for name, count in asked.items()) for pod in later)
