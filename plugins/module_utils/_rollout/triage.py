"""Deciding what to do with one node, from its own state and the record on it."""

from __future__ import annotations

from dataclasses import replace

from .._common.codes import Code
from .._common.outcome import OK, NodeResult, Status
from .._common.stored import UnreadableFormat
from .._config.rollout_options import RolloutOptions
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import GpuNode
from .._gpu.mig.manager import left_paused
from .._kube.objects import Node
from .decisions import Decision, Taken, Task, Tidy
from .ledger import SharedState
from .others import other_controller, paused_because
from .record import Phase, Record, record_of
from .work import Need, Work

MOST_ATTEMPTS = 3  # on one node for one goal, so that a schedule cannot repeat a failure for ever


def triage(
    node: GpuNode, diagnosis: Diagnosis | None, work: Work, options: RolloutOptions, state: SharedState
) -> Decision:
    try:
        record = record_of(node.node)
    except UnreadableFormat as error:
        return NodeResult.of(Status.SKIPPED, Code.STATE_UNREADABLE, str(error))
    if record and record.in_progress and record.run in state.live_runs:
        return Taken(f"run {record.run} is {record.phase.value} it for {record.goal}")
    if record and (paused := left_paused(node.node)):
        return Tidy(node.node, record, record, f"operands resumed: run {record.run} ended with them paused", paused)
    assessed = work.assess(node, diagnosis)
    decision: Decision = Task(node.node, options, assessed, record) if isinstance(assessed, Need) else assessed
    if record and not (isinstance(decision, Task) and decision.hold and (record.applied or record.holds)):
        decision = _after_record(node, diagnosis, work, options, record, assessed) or decision
    if record and not node.node.cordoned and not isinstance(decision, Tidy):
        why = f"it is {record.state}" if record.phase is Phase.HELD else f"it has not been verified since {record.goal}"
        return Tidy(node.node, record, record, f"cordoned again: {why}")
    if not isinstance(decision, Task) or decision.need is None:
        return decision
    decision = _after_ledger(decision, work, state)
    return (_hands_off(decision, state) if isinstance(decision, Task) else None) or decision


def _after_record(
    node: GpuNode,
    diagnosis: Diagnosis | None,
    work: Work,
    options: RolloutOptions,
    record: Record,
    assessed: Need | NodeResult,
) -> Decision | None:
    """For a node that an earlier run left a record on. None lets this run's own assessment stand."""
    if record.phase is Phase.HELD:
        return _under_hold(record, options, assessed)
    if tidy := _untouched(node.node, record):
        return tidy
    is_own_kind = record.work == work.name
    if is_own_kind and isinstance(assessed, Need):
        is_new = assessed.goal != record.goal or options.retries
        return None if is_new else _same_goal_again(node.node, diagnosis, record)
    if isinstance(assessed, Need) and assessed.is_repair:  # or neither kind of work could ever mend it
        return None
    if not record.in_progress and diagnosis is None and (assessed == OK or not is_own_kind):
        return Tidy(
            node.node, record, record.finished(), f"released: its GPUs work again after {record.goal} had failed"
        )
    is_recovering = is_own_kind and options.retries and diagnosis is not None and diagnosis.is_transient
    if (record.in_progress or is_recovering) and only_needs_verifying(node, diagnosis, work, record):
        return Task(node.node, options, None, record)
    if not is_own_kind:
        return NodeResult.of(
            Status.SKIPPED, Code.NODE_UNHEALTHY, f"out of service until {record.goal} is mended ({diagnosis})"
        )
    return failed_earlier(record.goal, record.cause, diagnosis)


def _untouched(node: Node, record: Record) -> Tidy | None:
    if record.holds and (record.phase is Phase.DRAINING or not record.applied):
        return Tidy(node, record, replace(record, phase=Phase.HELD), f"back under its hold: run {record.run} ended")
    if not record.applied:
        return Tidy(node, record, None, f"released: run {record.run} ended before it had changed anything")
    return None


def _same_goal_again(node: Node, diagnosis: Diagnosis | None, record: Record) -> Decision | None:
    if not record.in_progress:
        return failed_earlier(record.goal, record.cause, diagnosis)
    if record.attempts < MOST_ATTEMPTS:
        return None
    cause = f"{record.attempts} runs in a row ended before it was done"
    return Tidy(node, record, replace(record, phase=Phase.FAILED, cause=cause), f"given up: {cause}")


def _under_hold(record: Record, options: RolloutOptions, assessed: Need | NodeResult) -> NodeResult | None:
    """A person is at work there, so a run only mends it, unless it names the node. Its troubles fail no run."""
    if isinstance(assessed, NodeResult):
        return OK if assessed.status is Status.OK else NodeResult.of(Status.SKIPPED, Code.ON_HOLD, record.state)
    if record.cause and assessed.goal == record.goal and not options.retries:
        return NodeResult.of(
            Status.SKIPPED, Code.ON_HOLD, f"{record.state}, after {record.goal} failed; retry_failed tries again"
        )
    if assessed.is_repair or options.is_named:
        return None
    return NodeResult.of(Status.SKIPPED, Code.ON_HOLD, f"{record.state}; name it in nodes to change it under its hold")


def only_needs_verifying(node: GpuNode, diagnosis: Diagnosis | None, work: Work, record: Record) -> bool:
    """Whether waiting will settle an earlier run's work, one way or the other, with nothing applied again."""
    if record.work == work.name:
        return not isinstance(work.assess(node, diagnosis), Need)
    return diagnosis is None or diagnosis.is_transient or diagnosis.outlook.is_permanent


def failed_earlier(goal: str, cause: str, diagnosis: Diagnosis | None = None) -> NodeResult:
    result = NodeResult.of(
        Status.FAILED,
        Code.FAILED_EARLIER,
        f"{goal} failed here in an earlier run ({cause}); mend the cause, or set retry_failed",
    )
    return replace(result, finding=diagnosis.finding) if diagnosis else result


def _after_ledger(task: Task, work: Work, state: SharedState) -> Decision:
    """A failure can outlast its record. A drain that timed out may be tried again, once its way looks clear."""
    for failure in () if task.options.retries else reversed(state.failures):
        is_same = failure.goal == task.goal or (task.hold and failure.work == work.name)  # whatever else is selected
        if failure.node == task.node.name and is_same:
            may_retry = 0 < failure.drains < MOST_ATTEMPTS
            return replace(task, setback=failure) if may_retry else failed_earlier(failure.goal, failure.cause)
    return task


def _hands_off(task: Task, state: SharedState) -> NodeResult | None:
    reason = paused_because(task.node, state) or other_controller(task.node, for_a_person=bool(task.hold))
    return NodeResult.of(Status.SKIPPED, Code.PAUSED, reason) if reason else None
