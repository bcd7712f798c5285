"""The commands of a visit that verifies its node: wait, take up a further action, release the node, or fail. Pure."""

from __future__ import annotations

from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status
from ..._common.times import format_duration
from ..._gpu.diagnosis import causes
from ..model import Action, Done, Fail, NodePlan, NodeView, Retarget, Run, Verdict, Wait
from ..planning.plan import assess, needs_only_verifying, plan_follow_up
from ..scheduling.others import hands_off, other_tool
from ..work import Rollout
from .advance_test import before_release
from .release import after_work, plan_release
from .verify import verify
from .visit import (
    Command,
    Drop,
    Extend,
    FailNode,
    Leave,
    LiftTaint,
    Lose,
    Proceed,
    Stop,
    Visit,
)

MOST_ACTIONS = 6  # in one visit, so that a declared state that keeps changing cannot keep a node out


def why_leave(visit: Visit, node: NodeView, rollout: Rollout, run: Run, now: float) -> Command | None:
    """Return the command for a visit that only verifies, if the node is no longer one to verify."""
    record, request = node.record, visit.plan.returning
    if visit.performed:
        return None
    if request:
        if isinstance(release := plan_release(node.node, request), NodeResult):
            return Leave(release)
        if record and record.is_with_other_run(node.state.live_runs, run.id):
            return _unless_late(visit, node, Wait(record.activity), (), run, now)
        is_held_off = node.diagnosis is not None and node.diagnosis.cause is causes.KEPT_OFF_BY_HOLD
        if request.verify and is_held_off and now < visit.deadline and not other_tool(node, for_a_person=True):
            return LiftTaint()
        return None if request.verify else release
    if result := hands_off(node, for_a_person=True):
        return Leave(result)
    if visit.is_claimed and visit.earlier:
        is_verifiable = needs_only_verifying(node, visit.earlier, assess(node, rollout.works))
    else:
        is_verifiable = record == visit.earlier and node.diagnosis is None
    return None if is_verifiable else Leave(OK, plans_again=True)


def follow_verification(visit: Visit, node: NodeView, rollout: Rollout, run: Run, now: float) -> Command:
    """Check the latest action, go on to the next, and release the node when none is left."""
    latest = (*visit.plan.resumed, *visit.performed)[-1:]
    checks: list[Verdict] = []
    for action in latest:
        if isinstance(check := rollout.work_for(action.goal).check(action, node), Retarget):
            return check
        checks.append(check)
    is_done = all(isinstance(check, Done) for check in checks)
    verdict = _fault_to_store(visit, node, rollout) or verify(node, checks, visit.baseline)
    if is_done and not isinstance(verdict, Fail) and (command := _next_action(visit, node, rollout, run, verdict, now)):
        return command
    if isinstance(verdict, Done):
        release = plan_release(node.node, visit.plan.returning or after_work(visit.performed))
        if isinstance(release, NodeResult):
            return Leave(release)
        if not isinstance(step := before_release(visit, node, release), (Wait, Fail)):
            return step or release
        verdict = step
    return _unless_late(visit, node, verdict, () if is_done else latest, run, now)


def _fault_to_store(visit: Visit, node: NodeView, rollout: Rollout) -> Fail | None:
    """Fail at once on a fault that the device plugin shows: waiting cures none, and a restart meanwhile would hide it.

    Other signs get their time, since a monitor may still be reporting what the action itself caused.
    """
    is_withdrawn = any(count < node.node.capacity.get(name, 0) for name, count in node.gpu.allocatable_gpus.items())
    if is_withdrawn and node.diagnosis and visit.has_changed_node and rollout.lacks_quarantine(node):
        return Fail(str(node.diagnosis), node.diagnosis.finding)
    return None


def _next_action(
    visit: Visit, node: NodeView, rollout: Rollout, run: Run, verdict: Verdict, now: float
) -> Command | None:
    """Return the command that begins or drops a further action, once the node is ready for that decision."""
    diagnosis = node.diagnosis
    # Only the diagnosis may be missing from the verification: not a heartbeat, nor the end of another tool's work.
    if not isinstance(verify(replace(node, diagnosis=None), (), visit.baseline), Done):
        return None
    if visit.todo:
        action, work = visit.todo[0], rollout.work_for(visit.todo[0].goal)
        # The cure may be a later action's, which would otherwise never get its turn.
        is_curable = diagnosis is None or any(diagnosis.cause in each.cures for each in rollout.works)
        answer = work.plan(node) if is_curable else None
        if isinstance(answer, Action):
            return Proceed() if str(answer.goal) == str(action.goal) else Drop()
        return None if diagnosis else Drop()
    is_return = visit.plan.returning is not None
    if run.is_stopped or len(visit.performed) >= MOST_ACTIONS or (is_return and (diagnosis is None or visit.performed)):
        return None
    further = plan_follow_up(node, rollout, {*visit.goals, *visit.declined})
    if isinstance(further, NodePlan) and (isinstance(verdict, Done) or now < visit.deadline):
        return Extend(further, verdict.awaited if isinstance(verdict, Wait) else None)
    return Stop(further) if is_return and isinstance(further, NodeResult) and further.status.fails else None


def _unless_late(
    visit: Visit, node: NodeView, verdict: Wait | Fail, unfinished: tuple[Action, ...], run: Run, now: float
) -> Command:
    """Return the wait, or the failure if waiting is of no use or has lasted too long.

    A failed action counts against its own goal, and a failed verification against all the goals that were applied.
    """
    is_late, finding = now >= visit.deadline, node.diagnosis.finding if node.diagnosis else None
    was_changed = visit.has_changed_node
    if isinstance(verdict, Wait) and not is_late and (was_changed or not run.is_stopped):
        return verdict
    cause = verdict.awaited if isinstance(verdict, Wait) else verdict.cause
    finding = verdict.finding if isinstance(verdict, Fail) else finding
    after = f" after {format_duration(visit.limit)}" if is_late and isinstance(verdict, Wait) else ""
    if not was_changed:
        text = f"it stays cordoned, because its GPUs are not verified{after} ({cause})"
        status = Status.FAILED if visit.plan.returning else Status.SKIPPED
        return Leave(NodeResult.of(status, Code.NOT_VERIFIED, text, finding))
    if isinstance(verdict, Wait) and other_tool(node, for_a_person=True):  # that says nothing against the goal
        return Lose(NodeResult.of(Status.SKIPPED, Code.OTHER_TOOL, f"a later run verifies it, because {cause}"))
    cause = f"gave up{after}: {cause}" if after else cause
    if unfinished:
        return FailNode(Code.ACTION_FAILED, cause, (unfinished[0].goal,), finding)
    return FailNode(Code.NOT_VERIFIED, cause, visit.applied_goals, finding)
