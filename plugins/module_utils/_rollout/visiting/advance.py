"""Choosing a visit's next command. A pure function of the visit, a view of its node and the time."""

from __future__ import annotations

from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status
from ..._common.text import listed
from ..._common.times import format_duration
from ..._gpu.diagnosis import causes
from ..goals import Goal
from ..model import Action, Done, Fail, NodePlan, NodeView, Retarget, Run, Verdict, Wait
from ..planning.drain import DrainPlan, names, plan_drain, tolerates_cordon, toleration_of
from ..planning.plan import assess, fault_in_the_way, needs_only_verifying, plan_follow_up
from ..scheduling.others import other_tool, paused_because
from ..scheduling.schedule import hands_off, stopping_failures
from ..work import Rollout
from .advance_test import before_release, follow_test, remove_leftovers
from .release import after_work, plan_release
from .results import DELETED, STOPPED
from .verify import verify
from .visit import (
    Command,
    Drop,
    Evict,
    Extend,
    FailDrain,
    FailNode,
    ForceDelete,
    Leave,
    LiftTaint,
    Lose,
    Perform,
    Proceed,
    RestoreCordon,
    Stage,
    Stop,
    Visit,
)

PROMPT_RESTORES = 5  # after so many, something keeps lifting the cordon
RESTORE_EVERY = 5
REPLACEMENT_WITHIN = 5  # seconds in which an evicted pod's replacement would land on the node
MOST_ACTIONS = 6  # in one visit, so that a declared state that keeps changing cannot keep a node out


def advance(visit: Visit, node: NodeView | None, rollout: Rollout, run: Run, now: float) -> Command:
    """Return what to do next on a visited node. `node` is None if the node no longer exists."""
    if node is None or node.node.uid != visit.plan.uid:
        return Wait("") if visit.is_busy else _lost(visit, is_replaced=node is not None, run=run)
    record = node.record
    if visit.is_claimed and not (record and record.run == run.id):
        result = NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, "another run or a person took the node over")
        return Wait("") if visit.is_busy else Lose(result)
    command = _keep_cordon(visit, node, now) or _free_stuck_pods(visit, node, rollout)
    if command or visit.is_busy:
        return command or Wait("")
    if leftovers := remove_leftovers(visit, node, run):
        return leftovers
    if visit.stage is Stage.TESTING:
        if run.is_stopped and not visit.has_changed_node:
            return Leave(STOPPED)
        return _why_leave(visit, node, rollout, run, now) or follow_test(visit, node, now)
    if visit.stage is Stage.DRAINING:
        command = _why_not_begin(visit, node, rollout, run) or _drain(visit, node, now)
        return _wait_for_batch(visit, command, run) or command
    return _why_leave(visit, node, rollout, run, now) or _verify(visit, node, rollout, run, now)


def _lost(visit: Visit, is_replaced: bool, run: Run) -> Lose:
    """A canary that is removed stops its goals, or every node in turn would lose its jobs or get the same fault.

    The first one in a run is excused if it cost no job, since spot nodes do get removed.
    """
    what = "the node was deleted, and registered again" if is_replaced else DELETED
    unproven = () if visit.plan.hold else _goals_on_trial(visit, run)
    cost_jobs = visit.evictions.evicted or visit.name in run.evicted_from
    is_harmless = visit.performed and not cost_jobs and not any(g.is_among(run.lost) for g in unproven)
    if unproven and not is_harmless:
        text = f"{what} before it could prove {listed(goal.described for goal in unproven)}"
        return Lose(NodeResult.of(Status.FAILED, Code.CANARY_LOST, text), unproven)
    code = Code.NODE_REPLACED if is_replaced else Code.NODE_DELETED
    return Lose(NodeResult.of(Status.SKIPPED, code, what), excused=unproven)


def _goals_on_trial(visit: Visit, run: Run) -> tuple[Goal, ...]:
    """Return the unproven goals for which the node lost jobs, or that were applied to it while it worked.

    The change itself may be why the node is gone: a cloud or an autoscaler replaces a node that turns unhealthy.
    """
    actions = (*visit.performed, *visit.todo) if visit.evictions.evicted else visit.performed
    goals = [a.goal for a in actions if a.goal not in run.proven and (visit.evictions.evicted or not a.is_repair)]
    if visit.is_claimed and visit.earlier and visit.earlier.in_progress:
        adopted = map(Goal.parse, visit.earlier.unverified.values())
        goals += [goal for goal in adopted if not any(map(goal.has_target_of, (*run.proven, *goals)))]
    return tuple(goals)


def _keep_cordon(visit: Visit, node: NodeView, now: float) -> Command | None:
    """NVIDIA's driver manager lifts any cordon. Before anything is applied, it was the cordon's owner who lifted it."""
    record, request = node.record, visit.plan.returning
    if node.node.cordoned or record is None or (request and not request.verify):
        return None
    if len(visit.restored_at) >= PROMPT_RESTORES:
        if visit.is_untouched and not visit.is_busy:
            text = f"something lifted its cordon {len(visit.restored_at)} times, so it cannot be drained"
            return Stop(NodeResult.of(Status.SKIPPED, Code.CORDON_LIFTED, text))
        if now < visit.restored_at[-1] + RESTORE_EVERY:
            return None
    may_be_driver_manager = node.diagnosis is not None or record.applied
    return RestoreCordon(forgets_foreign_cordon=visit.is_untouched and not may_be_driver_manager)


def _free_stuck_pods(visit: Visit, node: NodeView, rollout: Rollout) -> ForceDelete | None:
    if not visit.is_claimed or visit.stage is Stage.DRAINING or paused_because(node.node, node.state):
        return None
    forced = {pod.uid for pod in visit.forced}
    due = [pod for pod in rollout.deletions.due(node.gpu) if pod.uid not in forced][: rollout.deletions.left]
    return ForceDelete(tuple(due)) if due else None


def _why_not_begin(visit: Visit, node: NodeView, rollout: Rollout, run: Run) -> Command | None:
    """Return the command that keeps the next action from beginning. It is asked before every eviction, too."""
    action, holds = visit.todo[0], node.record.holds if node.record else ()
    if run.is_stopped:
        return Stop(STOPPED)
    if added := [hold for hold in holds if hold not in visit.holds]:
        return Stop(NodeResult.of(Status.SKIPPED, Code.ON_HOLD, f"someone put it on hold: {', '.join(added)}"))
    if result := hands_off(node, for_a_person=bool(action.hold)):
        return Stop(result)
    if fault_in_the_way(action, node, rollout):
        text = f"given back: a GPU failed before {action.goal.described}"
        return Stop(NodeResult.of(Status.CHANGED, Code.FAULT_APPEARED, text), plans_again=True)
    if visit.is_untouched and (batch := run.batches.get(visit.name)) in run.broken_batches:
        text = f"given back: another node of {batch} could not go along"
        return Stop(NodeResult.of(Status.CHANGED, Code.BATCH_WAITING, text), plans_again=True)
    if not rollout.work_for(action.goal).is_current(action, node):
        result = NodeResult.of(
            Status.CHANGED, Code.GOAL_CHANGED, f"given back: {action.goal.described} is no longer declared"
        )
    elif not action.is_repair and stopping_failures(action, visit.plan, node.state.failures, visit.options, run):
        result = NodeResult.of(
            Status.CHANGED, Code.GOAL_STOPPED, f"given back: {action.goal.described} has failed elsewhere"
        )
    else:
        return None
    has_others = any(not later.follows_repair for later in visit.todo[1:])
    return Drop() if has_others else Stop(result, plans_again=True)


def _wait_for_batch(visit: Visit, command: Command, run: Run) -> Wait | None:
    """Hold a batch's node back until the first has proved their goal, and a rack's until none has a job left.

    A job's nodes are drained together even so, because the first eviction ends the job anyway.
    """
    batch = visit.plan.batch
    if not (
        batch and visit.name in run.batches and isinstance(command, (Evict, Perform) if batch.is_rack else Perform)
    ):
        return None
    members = [name for name, key in run.batches.items() if key == batch.key]
    if busy := [name for name in members if name in run.busy and name != visit.name]:
        return Wait(f"the jobs on {listed(busy)}", is_for_others=True)
    goal = visit.todo[0].goal
    first = next(name for name in members if name == visit.name or goal.is_among(run.visiting[name]))
    if goal not in run.proven and first != visit.name:
        return Wait(f"{goal.described} to prove itself on {first}", is_for_others=True)
    return None


def _drain(visit: Visit, node: NodeView, now: float) -> Command:
    if node.occupants is None:
        raise ValueError("A drain needs a view with the node's pods.")
    plan, so_far = plan_drain(node.occupants, visit.options.drain), visit.evictions
    if plan.obstacle and plan.obstacle.code is Code.BUSY and visit.options.reserves:
        return Stop(NodeResult.of(Status.CHANGED, Code.BUSY, "given back: a job had just started"), plans_again=True)
    if plan.obstacle:  # a pod landed just before the cordon
        return Stop(plan.obstacle)
    returning = {pod.owner for pod in so_far.evicted.values() if pod.owner and tolerates_cordon(pod)}
    for pod in (pod for pod in plan.to_evict if pod.owner in returning and pod.uid not in so_far.known):
        return FailDrain(Code.CORDON_TOLERATED, f"an evicted pod's replacement landed on it: {toleration_of(pod)}")
    is_late = now >= visit.deadline
    if plan.is_empty and node.node.cordoned:  # with the cordon off, a pod may have landed since
        lingers = returning and now < so_far.last_occupied + REPLACEMENT_WITHIN and not is_late
        return Wait("whether an evicted pod comes back") if lingers else Perform(tuple(plan.holders))
    jobs = plan.jobs + plan.undrained
    if plan.to_evict and not jobs and now >= so_far.retry_at and not (is_late and so_far.known):
        return Evict(tuple(plan.to_evict))
    if not is_late:
        return Wait(f"{names(jobs)} to finish" if jobs else _remaining(visit, plan))
    limit = format_duration(visit.limit)
    if jobs:
        described = so_far.jobs.describe_pods(jobs, node.gpu.now)
        text = f"busy with {described}, which outlasted {limit}; drain.busy: reserve waits across runs"
        return Stop(NodeResult.of(Status.SKIPPED, Code.BUSY, text))
    return FailDrain(Code.DRAIN_FAILED, f"not drained after {limit}: {_remaining(visit, plan)}")


def _remaining(visit: Visit, plan: DrainPlan) -> str:
    """List the pods that are still there. Those whose eviction was refused come first, since a long list is cut."""
    refusals = visit.evictions.refusals
    pods = sorted(plan.to_evict + plan.leaving, key=lambda pod: pod.uid not in refusals)
    described = [f"{pod.key} ({refusals.get(pod.uid, 'still terminating')})" for pod in pods]
    return listed([*described, *(f"{pod.key} (KAI has yet to remove it)" for pod in plan.following)]) or "its cordon"


def _why_leave(visit: Visit, node: NodeView, rollout: Rollout, run: Run, now: float) -> Command | None:
    """Return the command for a visit that only verifies, if the node is no longer one to verify."""
    record, request = node.record, visit.plan.returning
    if visit.performed:
        return None
    if request:
        if isinstance(release := plan_release(node.node, request), NodeResult):
            return Leave(release)
        if record and record.in_progress and record.run in node.state.live_runs - {run.id}:
            awaited = Wait(f"run {record.run} is {record.phase.value} it for {record.described_goal}")
            return _unless_late(visit, node, awaited, (), run, now)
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


def _verify(visit: Visit, node: NodeView, rollout: Rollout, run: Run, now: float) -> Command:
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
