"""Taking a node for this run: count the budget under the shared lease, then cordon and record in one patch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable

from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.stored import NAMESPACE
from ..._common.times import format_timestamp
from ..._gpu.fleet import Fleet
from ..._gpu.supply.counts import gpus_now
from ..._kube.objects import Json, Node
from ..goals import Goal
from ..interfaces import Clock, Cluster
from ..model import NodePlan, NodeView, Run
from ..running.observe import Observer
from ..scheduling.budget import Usage, jobs_that_ended
from ..scheduling.candidate import Candidate, Refusal
from ..scheduling.others import has_foreign_cordon
from ..scheduling.racks import rack_of
from ..scheduling.schedule import admit
from ..stored.marks import Marks
from ..stored.record import Phase, Record, readable_record
from ..stored.state import SharedState
from .bookkeeping import note_reboot

PATIENCE = 120  # seconds, for a lease that stays taken, or for claims that keep being lost
CURRENT_FOR = 2  # seconds after a write of ours in which the watch counts as current
TRY_AGAIN = Refusal.for_now(
    Code.OTHER_RUN, "another run was claiming a node, or this node changed just before its claim"
)
Replan = Callable[[NodeView], "NodePlan | None"]


@dataclass(frozen=True)
class Claim:
    plan: NodePlan
    before: NodeView
    node: Node  # as the claim left it


class Claimer:
    def __init__(self, cluster: Cluster, clock: Clock, observer: Observer, marks: Marks) -> None:
        self._cluster, self._clock, self._observer, self._marks = cluster, clock, observer, marks
        self._failing_since: float | None = None
        self._tried_at = 0.0

    def claim(self, candidate: Candidate, replan: Replan, run: Run) -> Claim | Refusal:
        """Plan and schedule the node again on fresh reads, and claim it if it may still start."""
        self._cluster.require_permissions([candidate])
        self._cluster.announce_run()
        with self._cluster.claim_lease() as is_held:
            result = self._claim(candidate, replan, run, is_held) if is_held else TRY_AGAIN
        self.note_attempt(is_stuck=result is TRY_AGAIN, name=candidate.plan.node)
        return result

    def _claim(self, candidate: Candidate, replan: Replan, run: Run, is_held: Callable[[], bool]) -> Claim | Refusal:
        node = self._observer.fresh(candidate.plan.node)
        if node is None or (plan := replan(node)) is None:
            return TRY_AGAIN
        fresh = candidate.replanned(plan, node)
        cordoned = () if self._is_cache_current(node.state, run) else self._cluster.read_cordoned_nodes()
        usage = Usage.count(self._fleet_with(*cordoned, node.node), node.state.whole(), run.idle_shares)
        admitted = admit(fresh, usage, run)
        if isinstance(admitted, Refusal):
            return admitted
        record = claimed_record(admitted, node.node, run.id, format_timestamp(self._clock.now()))
        record = record if admitted.hold else replace(record, rack=rack_of(node.node, candidate.options.rack_label))
        if admitted.actions:
            note_reboot(self._cluster, node.node, self._clock.now())
        if not is_held():
            return TRY_AGAIN
        # A patch that is retried through an outage could arrive after the lease has passed to another run.
        patch = self._marks.recording(node.node, record)
        written = self._cluster.update_node(node.node, lambda _: patch, retries=False)
        if written is None or readable_record(written) != record:
            return TRY_AGAIN
        if not self._is_confirmed(replace(fresh, plan=admitted), run, is_held):
            self._undo(written, record, node.record)
            return TRY_AGAIN
        return Claim(admitted, node, written)

    def _is_cache_current(self, state: SharedState, run: Run) -> bool:
        """Return whether the first count needs no list, for which the API server would go through every node.

        The watch must just have delivered a write of ours, and no other run may be alive to have claimed a node since.
        """
        return state.live_runs <= {run.id} and self._cluster.cache_age() < CURRENT_FOR

    def _is_confirmed(self, candidate: Candidate, run: Run, is_held: Callable[[], bool]) -> bool:
        """Count the budget again. The watch has shown our own patch by now, and so every claim before it."""
        fleet = self._fleet_with(candidate.node.node)
        if not is_held():
            return False
        recounted = admit(candidate, Usage.count(fleet, self._observer.state(), run.idle_shares), run)
        return isinstance(recounted, NodePlan) and recounted.actions == candidate.plan.actions

    def _undo(self, node: Node, record: Record, earlier: Record | None) -> None:
        def change(now: Node) -> Json | None:
            own = readable_record(now)
            if own is None or own.run != record.run:
                return None
            return self._marks.replacing(now, own, given_back(own, earlier, record.holds))

        self._cluster.update_node(node, change)

    def _fleet_with(self, *newer: Node) -> Fleet:
        fleet = self._cluster.cached_fleet()
        return replace(fleet, nodes={**fleet.nodes, **{node.name: node for node in newer}})

    def note_attempt(self, is_stuck: bool, name: str) -> None:
        """Note how a write under the lease for claims ended. Raise FleetError once they have failed for too long."""
        now = self._clock.monotonic()
        if not is_stuck:
            self._failing_since = None
        elif self._failing_since is None or now - self._tried_at > PATIENCE / 4:
            self._failing_since = now
        elif now - self._failing_since > PATIENCE:
            raise FleetError(
                f"For {PATIENCE} seconds {name} could not be claimed: its patch was not accepted, or another run held "
                f"the Lease {NAMESPACE}/claim. If no other run is under way, check the admission webhooks for nodes, "
                f"and remove the Lease with `kubectl delete lease claim -n {NAMESPACE}`."
            )
        self._tried_at = now


def claimed_record(plan: NodePlan, node: Node, run: str, since: str) -> Record:
    """Return the record with which a run takes a node, or adds actions to its visit there."""
    earlier, goals = readable_record(node), plan.goals
    batch = plan.batch.key if plan.batch else ""
    if earlier is None or earlier.is_reservation:
        was_cordoned = earlier.was_cordoned if earlier else has_foreign_cordon(node)
        first = Record(Phase.DRAINING, "", "", run, since, was_cordoned, gpus=gpus_now(node), batch=batch)
        return replace(first, jobs=jobs_that_ended(earlier, plan)).working_on(goals[0], goals)
    phase = Phase.DRAINING if goals else Phase.VERIFYING
    claimed = replace(earlier, phase=phase, run=run, since=since, batch=batch, jobs=())
    if any(goal.kind == Goal.parse(earlier.reserved_for).kind for goal in goals):
        claimed = replace(claimed, reserved_for="")
    if goals and not plan.hold:  # the outcome of a test or a reboot for other goals says nothing about these
        is_same_reboot = any(action.reboots and action.goal.is_among(earlier.all_goals) for action in plan.actions)
        claimed = replace(claimed, failed_test=False, boot_id=earlier.boot_id if is_same_reboot else "")
    if plan.hold:  # the node is out of service already, and what happened to it must not be forgotten
        return claimed.holding([plan.hold])
    if not goals:
        return replace(claimed, cause="")
    if earlier.in_progress and earlier.run == run and earlier.phase is Phase.VERIFYING:
        return replace(earlier, goals=tuple(dict.fromkeys(map(str, (*earlier.all_goals, *goals)))))
    attempts = earlier.attempts + 1 if earlier.in_progress and earlier.goal in map(str, goals) else 1
    return replace(claimed, cause="", attempts=attempts).working_on(goals[0], goals)


def given_back(record: Record, earlier: Record | None, holds_at_claim: tuple[str, ...]) -> Record | None:
    """Return what remains of a claim under which nothing was applied. Holds that others added meanwhile stand."""
    if earlier is None:
        return record.finished()
    added = [hold for hold in record.holds if hold not in holds_at_claim]
    restored = replace(earlier, was_cordoned=record.was_cordoned)
    return restored.holding(added) if added else restored
