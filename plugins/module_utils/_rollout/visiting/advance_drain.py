"""The commands of a visit that drains its node: evict, wait, begin the next action, or give the node back. Pure."""

from __future__ import annotations

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.text import listed
from ..._common.times import format_duration
from ..model import NodeView, Run, Wait
from ..planning.drain import DrainPlan, names, plan_drain, tolerates_cordon, toleration_of
from ..planning.plan import fault_in_the_way
from ..scheduling.failures import stopping_failures
from ..scheduling.others import hands_off
from ..work import Rollout
from .results import STOPPED
from .visit import (
    Command,
    Drop,
    Evict,
    FailDrain,
    Perform,
    Stop,
    Visit,
)

REPLACEMENT_WITHIN = 5  # seconds in which an evicted pod's replacement would land on the node


def follow_drain(visit: Visit, node: NodeView, rollout: Rollout, run: Run, now: float) -> Command:
    """Return the next command for a node that is being drained."""
    command = _why_not_begin(visit, node, rollout, run) or _drain(visit, node, now)
    return _wait_for_batch(visit, command, run) or command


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
        return Wait(f"{goal.described} to be verified on its canary, {first}", is_for_others=True)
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
