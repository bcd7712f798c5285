"""Chooses a visit's next command. A pure function of the visit, a view of its node and the time.

This file has what applies in every stage. Each stage has a file of its own, whose name starts with `advance_`.
"""

from __future__ import annotations

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.text import listed
from ..goals import Goal
from ..model import NodeView, Run, Wait
from ..scheduling.others import why_paused
from ..work import Rollout
from .advance_drain import follow_drain
from .advance_test import follow_test, remove_leftovers
from .advance_verify import follow_verification, why_leave
from .results import DELETED, STOPPED
from .visit import (
    Command,
    ForceDelete,
    Leave,
    Lose,
    RestoreCordon,
    Stage,
    Stop,
    Visit,
)

PROMPT_RESTORES = 5  # after so many, something keeps lifting the cordon
RESTORE_EVERY = 5  # seconds between the restores after those


def advance(visit: Visit, node: NodeView | None, rollout: Rollout, run: Run, now: float) -> Command:
    """Return what to do next on a visited node. `node` is None if the node no longer exists."""
    if node is None or node.node.uid != visit.plan.uid:
        return Wait("") if visit.has_task else _lost(visit, is_replaced=node is not None, run=run)
    record = node.record
    if visit.is_claimed and not (record and record.run == run.id):
        result = NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, "another run or a person took the node over")
        return Wait("") if visit.has_task else Lose(result)
    command = _keep_cordon(visit, node, now) or _free_stuck_pods(visit, node, rollout)
    if command or visit.has_task:
        return command or Wait("")
    if leftovers := remove_leftovers(visit, node, run):
        return leftovers
    if visit.stage is Stage.TESTING:
        if run.is_stopped and not visit.has_changed_node:
            return Leave(STOPPED)
        return why_leave(visit, node, rollout, run, now) or follow_test(visit, node, now)
    if visit.stage is Stage.DRAINING:
        return follow_drain(visit, node, rollout, run, now)
    return why_leave(visit, node, rollout, run, now) or follow_verification(visit, node, rollout, run, now)


def _lost(visit: Visit, is_replaced: bool, run: Run) -> Lose:
    """Return the end of a visit whose node has been deleted.

    A deleted canary stops its goals, or every node in turn would lose its jobs or get the same fault. The first
    deleted canary of a run is excused if it cost no job, since spot nodes do get removed.
    """
    what = "the node was deleted, and registered again" if is_replaced else DELETED
    unproven = () if visit.plan.hold else _goals_on_trial(visit, run)
    cost_jobs = visit.evictions.evicted or visit.name in run.evicted_from
    is_harmless = visit.performed and not cost_jobs and not any(g.is_among(run.lost) for g in unproven)
    if unproven and not is_harmless:
        text = f"{what} before {listed(goal.described for goal in unproven)} was verified on it"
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
    """Return the command for a node whose cordon has been lifted: restore the cordon, or give up.

    NVIDIA's driver manager lifts any cordon. On a healthy node that we have not changed it cannot have been the
    manager, so the owner of an earlier cordon has lifted theirs, and the node's release need not put that back.
    """
    record, request = node.record, visit.plan.returning
    if node.node.cordoned or record is None or (request and not request.verify):
        return None
    if len(visit.restored_at) >= PROMPT_RESTORES:
        if visit.is_untouched and not visit.has_task:
            text = f"something lifted its cordon {len(visit.restored_at)} times, so it cannot be drained"
            return Stop(NodeResult.of(Status.SKIPPED, Code.CORDON_LIFTED, text))
        if now < visit.restored_at[-1] + RESTORE_EVERY:
            return None
    may_be_driver_manager = node.diagnosis is not None or record.applied
    return RestoreCordon(forgets_foreign_cordon=visit.is_untouched and not may_be_driver_manager)


def _free_stuck_pods(visit: Visit, node: NodeView, rollout: Rollout) -> ForceDelete | None:
    if not visit.is_claimed or visit.stage is Stage.DRAINING or why_paused(node.node, node.state):
        return None
    forced = {pod.uid for pod in visit.forced}
    due = [pod for pod in rollout.deletions.due(node.gpu) if pod.uid not in forced][: rollout.deletions.left]
    return ForceDelete(tuple(due)) if due else None
