"""Stores what must outlast a visit, above all each goal's progress, and removes the progress of completed goals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from http import HTTPStatus

from ..._common.outcome import OK, Outcome, Status
from ..._gpu.fleet import Fleet
from ..._gpu.labels import has_gpu
from ..._kube.api.errors import ApiError
from ..._kube.objects import Node
from ..._kube.pods import Pod
from ..goals import DRIVER, MIG, REBOOT, SHARING, Goal
from ..interfaces import Cluster
from ..model import NodeView
from ..stored.progress import Progress, with_evicted, with_verified, without_node
from ..stored.record import readable_record
from ..stored.state import Failure, SharedState
from ..work import Rollout
from .visit import Visit


def note_verified(cluster: Cluster, visit: Visit, node: Node, rollout: Rollout, now: float) -> None:
    """Store that the node has its goals. That comes before its release, so no wave overlooks the node in between."""
    goals = [action.goal for action in visit.performed]
    begun = map(Goal.parse, visit.earlier.unverified.values()) if visit.earlier and not visit.plan.returning else ()
    goals += [goal for goal in begun if goal.kind not in {REBOOT, *(each.kind for each in goals)}]
    kept = (DRIVER, MIG, SHARING, REBOOT) if rollout.spans_runs else (REBOOT,)
    if goals := [goal for goal in goals if goal.kind in kept]:
        cluster.update_progress(lambda stored: with_verified(stored, visit.name, goals, now))
    if all(goal.kind != REBOOT for goal in goals):
        try:
            note_reboot(cluster, node, now)
        except ApiError as error:  # an account that may only cordon may also uncordon
            if not (visit.plan.returning and error.status == HTTPStatus.FORBIDDEN):
                raise


def note_reboot(cluster: Cluster, node: Node, now: float) -> None:
    """Store the reboot that the node's record shows, before that record is removed or used for other goals.

    Nothing else on a node shows what a reboot was for, so only the progress keeps a later run from repeating it.
    """
    if (record := readable_record(node)) and (goals := record.reboots_done(node)):
        cluster.update_progress(lambda stored: with_verified(stored, node.name, goals, now))


def note_evictions(cluster: Cluster, visit: Visit, pods: Iterable[Pod], now: float) -> None:
    """Store which jobs are about to be evicted, so that no run evicts them again for the same goal."""
    jobs = [job.name for job, _ in visit.evictions.jobs.grouped(pods) if job.is_shared]
    if jobs and visit.options.batches_jobs and not visit.plan.hold:
        cluster.update_progress(lambda stored: with_evicted(stored, jobs, visit.goals, now))


def annotations_of_works(visit: Visit, node: NodeView, rollout: Rollout) -> dict[str, str]:
    """Return what the works note on a node once their actions are done, also those of an earlier run."""
    is_verified = visit.plan.returning is None or visit.plan.returning.verify
    begun = visit.earlier.unverified if visit.earlier and is_verified else {}
    works = [rollout.work_for(action.goal) for action in (*visit.plan.resumed, *visit.performed)]
    works += [work for work in rollout.works if work.kind in begun and work.plan(node) == OK]
    return {key: value for work in works for key, value in work.annotations(node).items()}


def fail_soak(cluster: Cluster, failure: Failure) -> None:
    """Store the failure. The node no longer counts for its wave, which so starts again if the node recovers."""
    cluster.remember(failure)

    def edited(each: Progress) -> Progress:
        return each if each.kind == REBOOT and each.goal != failure.goal else without_node(each, failure.node)

    cluster.update_progress(lambda stored: list(map(edited, stored)))


def prune_progress(cluster: Cluster, state: SharedState, rollout: Rollout, fleet: Fleet, outcome: Outcome) -> None:
    """Remove the progress of the kinds of work that this run has completed, so a converged fleet keeps none."""
    is_part = any(own.rollout.is_named for own in rollout.targets.values()) and any(
        has_gpu(node) and name not in rollout.targets for name, node in fleet.nodes.items()
    )
    if is_part or any(result.status not in (Status.OK, Status.CHANGED) for result in outcome.nodes.values()):
        return

    def remaining(stored: Sequence[Progress]) -> Sequence[Progress]:
        return [
            each
            for each in stored
            if not (own := rollout.decides.get(each.kind)) or (each.verified.keys() & fleet.nodes.keys()) - set(own)
        ]

    if list(remaining(state.progress)) != list(state.progress):
        cluster.update_progress(remaining)
