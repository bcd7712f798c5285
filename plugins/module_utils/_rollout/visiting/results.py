"""The results and diffs of a visit, worded alike for a real run and for its prediction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import Change, Finding, NodeResult, Reason, Severity, Status, merged
from ..._common.text import listed
from ..._common.times import format_duration
from ..._config.rollout_options import AcceptanceTest
from ..._kube.pods import Pod
from ..._kube.workloads.jobs import Jobs
from ..model import Action
from ..planning.drain import DrainPlan, names
from ..stored.record import Record

DELETED = "the node was deleted"
GONE = NodeResult.of(Status.SKIPPED, Code.NODE_DELETED, DELETED)
STOPPED = NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, "the playbook was stopped")


def performed(actions: Sequence[Action], evicted: Collection[Pod]) -> NodeResult:
    """Return the result of actions that are done and verified."""
    result = merged(*(NodeResult.of(Status.CHANGED, action.code, action.summary) for action in actions))
    return naming_evictions(result, evicted, "evicting")


def verified(earlier: Record) -> NodeResult:
    """Return the result for a node that an earlier run changed, and that this run has verified."""
    text = f"released: its GPUs work again after {earlier.described_goal} had failed"
    if earlier.in_progress:
        text = f"{earlier.described_goal}, which an interrupted run began, verified"
    return NodeResult.of(Status.CHANGED, Code.RELEASED, text)


def naming_evictions(result: NodeResult, evicted: Collection[Pod], verb: str = "after evicting") -> NodeResult:
    """Return the result with the evicted pods named after its last reason, or as its only one."""
    if not evicted:
        return result
    if not result.reasons:
        return result.merged_with(NodeResult.of(Status.CHANGED, Code.PODS_EVICTED, f"{names(evicted)} evicted"))
    *others, last = result.reasons
    named = replace(last, text=f"{last.text}, {verb} {names(evicted)}")
    return replace(result, reasons=(*others, named, Reason(Code.PODS_EVICTED, "", is_change=True)))


def disturbed(evicted: Collection[Pod], jobs: Jobs, now: float) -> NodeResult:
    """Return a result that names the jobs of these evicted pods. It adds no status."""
    described = jobs.describe([pod for pod in evicted if jobs.of(pod).is_shared], now)
    return NodeResult(
        Status.OK, reasons=(Reason(Code.PODS_EVICTED, f"that interrupts {described}", True),) if described else ()
    )


def awaited(pods: Collection[Pod], jobs: Jobs, now: float, timeout: float) -> NodeResult:
    """Return a predicted result that names the jobs for which the drain would wait. It adds no status."""
    text = f"only if {jobs.describe(pods, now)} ends within {format_duration(timeout)}"
    return NodeResult(Status.OK, reasons=(Reason(Code.BUSY, text),) if pods else ())


def in_turns(drain: DrainPlan, limit: str) -> NodeResult:
    """Return a predicted result that names the disruption budgets which must open again. It adds no status."""
    text = f"only if replacements become Ready within {limit}, since {' and '.join(drain.in_turns)}"
    return NodeResult(Status.OK, reasons=(Reason(Code.PODS_EVICTED, text),) if drain.in_turns else ())


def if_test_passes(test: AcceptanceTest) -> NodeResult:
    """Return a predicted result that names the test which would run. It adds no status."""
    return NodeResult(Status.OK, reasons=(Reason(Code.TEST_PASSED, f"only if the acceptance test {test} passes"),))


def force_deleted(pods: Collection[Pod]) -> NodeResult:
    text = f"stuck pod {listed(pod.name for pod in pods)} force-deleted"
    return NodeResult.of(Status.CHANGED, Code.PODS_FORCE_DELETED, text)


def changes(node: str, actions: Sequence[Action], evicted: Collection[Pod]) -> list[Change]:
    eviction = Change(f"node {node}", {}, {"evicted": sorted(pod.key for pod in evicted)})
    return [*(action.change for action in actions), *([eviction] if evicted else [])]


def holders_finding(node: str, holders: Collection[Pod]) -> Finding | None:
    message = f"No drain can remove {names(holders)}, which may keep a GPU and its driver busy."
    remedy = "Give its DaemonSet the nodeSelector nvidia.com/gpu.deploy.client=true, or keep it off the node."
    return Finding("daemonset-holds-gpu", Severity.WARNING, node, message, remedy) if holders else None


def tolerations_finding(node: str, plan: DrainPlan) -> Finding | None:
    message = f"The drain fails if an evicted pod's replacement lands here again: {listed(plan.tolerations)}."
    remedy = "Narrow that toleration, or scale the workload down first."
    return Finding("cordon-tolerated", Severity.WARNING, node, message, remedy) if plan.tolerations else None
