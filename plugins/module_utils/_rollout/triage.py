"""Deciding what to do with one node, from its own state and the record on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Union

from .._common.outcome import OK, Change, NodeResult, Status
from .._common.stored import PAUSED, UnreadableFormat
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import GpuNode
from .._gpu.labels import UPGRADE_STATE
from .._kube.objects import Json, Node, Pod
from .drain import names
from .options import RolloutOptions
from .record import Record, record_of
from .state import SharedState
from .work import Need, Work

LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
REBOOT_DAEMON = "weave.works/kured-reboot-in-progress"


@dataclass(frozen=True)
class Task:
    """Claim the node. With no need, a dead run's work on it only has to be verified."""

    node: Node
    options: RolloutOptions
    need: Need | None
    record: Record | None = None

    @property
    def goal(self) -> str:
        return self.need.goal if self.need else self.record.goal if self.record else ""

    @property
    def is_repair(self) -> bool:
        return self.record is not None or (self.need is not None and self.need.is_repair)

    def done(self, evicted: Iterable[Pod]) -> NodeResult:
        summary = self.need.summary if self.need else f"{self.goal}, which an interrupted run began, verified"
        return NodeResult(Status.CHANGED, summary + (f", evicting {pods}" if (pods := names(evicted)) else ""))


@dataclass(frozen=True)
class Tidy:
    """Settle an earlier run's record, before anything else is decided about the node."""

    node: Node
    record: Record
    reason: str
    releases: bool = True  # otherwise the record stands, and its cordon is put back

    @property
    def patch(self) -> Json:
        return self.record.release_patch() if self.releases else self.record.as_patch()

    @property
    def node_after(self) -> Node:
        return self.record.released(self.node) if self.releases else replace(self.node, cordoned=True)

    @property
    def change(self) -> Change:
        before = {"cordoned": self.node.cordoned, "rollout": f"{self.record.goal}: {self.record.phase.value}"}
        after = {"cordoned": self.node_after.cordoned}
        return Change(f"node {self.node.name}", before, after if self.releases else {**before, **after})


@dataclass(frozen=True)
class Taken:
    """A live run is working on it."""

    reason: str


Decision = Union[NodeResult, Task, Tidy, Taken]


def triage(
    node: GpuNode, diagnosis: Diagnosis | None, work: Work, options: RolloutOptions, state: SharedState
) -> Decision:
    try:
        record = record_of(node.node)
    except UnreadableFormat as error:
        return NodeResult(Status.SKIPPED, str(error))
    if record and record.in_progress and record.run in state.live_runs:
        return Taken(f"run {record.run} is {record.phase.value} it for {record.goal}")
    if record and not record.applied:
        return Tidy(node.node, record, f"released: run {record.run} ended before it had changed anything")
    assessed = work.assess(node, diagnosis)
    decision = _after_record(node, diagnosis, work, options, record, assessed) if record else None
    if record and not node.node.cordoned and not isinstance(decision, Tidy):
        return Tidy(node.node, record, f"cordoned again: it has not been verified since {record.goal}", releases=False)
    if decision is None:
        decision = Task(node.node, options, assessed, record) if isinstance(assessed, Need) else assessed
    if not isinstance(decision, Task) or decision.need is None:
        return decision
    return _earlier_failure(decision, state) or _hands_off(node.node, state) or decision


def _after_record(
    node: GpuNode,
    diagnosis: Diagnosis | None,
    work: Work,
    options: RolloutOptions,
    record: Record,
    assessed: Need | NodeResult,
) -> Decision | None:
    """For a node that an earlier run changed. None lets this run's own need go ahead."""
    is_own_kind = record.work == work.name
    if is_own_kind and isinstance(assessed, Need):
        untried = record.in_progress or assessed.goal != record.goal or options.retry_failed
        return None if untried else _failed(record.goal, record.cause, diagnosis)
    if not record.in_progress and diagnosis is None and (assessed == OK or not is_own_kind):
        return Tidy(node.node, record, f"released: its GPUs work again after {record.goal} had failed")
    is_recovering = is_own_kind and options.retry_failed and diagnosis is not None and diagnosis.is_passing
    if (record.in_progress or is_recovering) and only_needs_verifying(node, diagnosis, work, record):
        return Task(node.node, options, None, record)
    if not is_own_kind:
        return NodeResult(Status.SKIPPED, f"out of service until {record.goal} is mended ({diagnosis})")
    return _failed(record.goal, record.cause, diagnosis)


def only_needs_verifying(node: GpuNode, diagnosis: Diagnosis | None, work: Work, record: Record) -> bool:
    """Whether waiting will settle an earlier run's work, one way or the other, with nothing applied again."""
    if record.work == work.name:
        return not isinstance(work.assess(node, diagnosis), Need)
    return diagnosis is None or diagnosis.is_passing or diagnosis.outlook.is_hopeless


def _failed(goal: str, cause: str, diagnosis: Diagnosis | None = None) -> NodeResult:
    result = NodeResult(
        Status.FAILED, f"{goal} failed here in an earlier run ({cause}); mend the cause, or set retry_failed"
    )
    return replace(result, finding=diagnosis.finding) if diagnosis else result


def _earlier_failure(task: Task, state: SharedState) -> NodeResult | None:
    """A drain that timed out leaves no record, and must not evict the node's other pods night after night."""
    for failure in () if task.options.retry_failed else state.failures:
        if (failure.node, failure.goal) == (task.node.name, task.goal) and task.record is None:
            return _failed(failure.goal, failure.cause)
    return None


def _hands_off(node: Node, state: SharedState) -> NodeResult | None:
    reason = paused_because(node, state) or other_controller(node)
    return NodeResult(Status.SKIPPED, reason) if reason else None


def paused_because(node: Node, state: SharedState) -> str | None:
    if state.paused is not None:
        return f"work on the cluster is paused: {state.paused}"
    return f"paused: {node.annotations[PAUSED]}" if PAUSED in node.annotations else None


def other_controller(node: Node) -> str | None:
    if (state := node.labels.get(UPGRADE_STATE)) not in (None, "", "upgrade-done"):
        return f"the operator's upgrade controller has it in {state}"
    if any(taint["key"] in LEAVING_TAINTS for taint in node.taints):
        return "an autoscaler is removing it"
    return "kured is rebooting it" if REBOOT_DAEMON in node.annotations else None
