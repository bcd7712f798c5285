"""The one loop of a rollout. Each pass guards the cordons, moves every visit on, and starts the nodes that may start.

It is given its clock and its cluster, so the simulation runs this very code.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Callable

from .._common.codes import Code
from .._common.errors import FleetError
from .._common.outcome import NodeResult, Outcome, Status, merged
from .._gpu.fleet import Fleet
from .._gpu.occupants import Occupants
from .arrange import Arrangement, arrange, concerns_jobs
from .batches import Batch
from .bookkeeping import fail_soak, prune_progress
from .budget import Usage
from .candidate import Candidate, Refusal
from .claim import TRY_AGAIN, Claim, Claimer
from .execute import Ending, Engine
from .goals import Goal
from .guard import RecordKeeper
from .interfaces import Clock, Cluster
from .journal import Journal
from .marks import Marks
from .model import NodePlan, NodeView, Run
from .observe import Observer
from .plan import Decision, OwnedByOtherRun, Unreserve, plan_node
from .predict import ended_failures, room_may_come
from .rack_guard import kept_closed
from .record import readable_record
from .reserve import lifting, reservation_for, still_reserved, write_reservations
from .results import GONE, STOPPED
from .rounds import candidates_of, idle_shares, proven_earlier, reserved_nodes
from .runner import VisitRunner
from .schedule import admit, is_worth_waiting, window_closed
from .state import SharedState
from .steering import Steering, evicts_replaceable_pods
from .updates import RecordUpdate
from .waves import broken_while_soaking, soak_result
from .work import Rollout

ROUND_WHILE_IDLE, ROUND_WHILE_WORKING = 1.0, 10.0  # a visit that ends starts a round at once
ROOM_PATIENCE = 300  # for nodes that hold room while they start up
OTHER_RUN_PATIENCE = 4 * 3600
MOST_VISITS = 4  # to one node in one run
NOT_REACHED = NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, "the run ended before its turn")


class Loop:
    def __init__(
        self,
        rollout: Rollout,
        cluster: Cluster,
        clock: Clock,
        run_id: str,
        outcome: Outcome,
        progress: Callable[[str], None],
        is_stopped: Callable[[], bool],
    ) -> None:
        self._rollout, self._cluster, self._clock, self._outcome = rollout, cluster, clock, outcome
        self._id, self._is_stopped = run_id, is_stopped
        self._observer, self._journal = Observer(cluster, clock), Journal(progress, clock.monotonic)
        marks = Marks(cluster.cached_fleet().daemonsets)
        claimer = Claimer(cluster, clock, self._observer, marks)
        self._engine = Engine(rollout, cluster, clock, self._observer, claimer, marks, self._journal, outcome)
        self._keeper, self._steering = RecordKeeper(self._engine), Steering(cluster, run_id)
        self._pending = dict.fromkeys(rollout.targets, NOT_REACHED)  # each with its result if its turn never comes
        self._visits: dict[str, VisitRunner] = {}
        self._visit_counts = dict.fromkeys(rollout.targets, 0)
        self._proven: set[Goal] = set()
        self._lost: set[Goal] = set()
        self._plans: dict[str, tuple[object, NodePlan, NodeView]] = {}  # with the versions that each was made from
        self._occupants: dict[str, Occupants] = {}
        self._idle_shares: Mapping[str, float] = {}
        self._broken_batches: set[str] = set()
        self._refusals: dict[str, Refusal] = {}  # of this round
        self._just_written: set[str] = set()  # the nodes whose pods the cache may not show yet
        self._error: FleetError | None = None
        self._last_progress, self._next_round = clock.monotonic(), 0.0

    def run(self) -> None:
        """Run until every node has its result. After an error no node is taken, but the visits under way go on."""
        try:
            while self._pending or self._visits:
                self._pass()
                if self._visits or (self._pending and self._next_round > self._clock.monotonic()):
                    self._cluster.wait()
        finally:
            self._skip_pending(NOT_REACHED)
        self._steering.clear()
        if self._error:
            raise self._error
        if any(own.rollout.spans_runs for own in self._rollout.targets.values()):
            fleet = self._cluster.cached_fleet()
            prune_progress(self._cluster, self._observer.state(), self._rollout, fleet, self._outcome)

    @property
    def _run(self) -> Run:
        visits = [runner.visit for runner in self._visits.values()]
        batches = {v.name: v.plan.batch for v in visits if v.plan.batch and v.plan.batch.is_indivisible}
        return Run(
            self._id,
            self._rollout.started,
            frozenset(self._proven),
            {visit.name: visit.goals for visit in visits},
            self._is_stopped(),
            self._idle_shares,
            {name: batch.key for name, batch in batches.items()},
            frozenset(v.name for v in visits if v.has_jobs and v.name in batches and batches[v.name].is_rack),
            frozenset(self._broken_batches),
            frozenset(self._lost),
        )

    def _pass(self) -> None:
        for name, runner in list(self._visits.items()):
            ending = runner.step(lambda: self._run)
            self._error = self._error or runner.error
            if ending:
                self._end_visit(name, ending)
        if self._error or self._is_stopped():
            self._skip_pending(NOT_REACHED if self._error else STOPPED)
        try:
            self._keeper.guard_cordons(self._visits, self._id)
            if self._pending and self._clock.monotonic() >= self._next_round:
                self._next_round = self._clock.monotonic() + (ROUND_WHILE_WORKING if self._visits else ROUND_WHILE_IDLE)
                if not self._round() and not self._visits:
                    self._skip_pending()
        except FleetError as error:
            self._error = self._error or error
            self._skip_pending(NOT_REACHED)

    def _round(self) -> bool:
        """Plan the pending nodes, and start those that may start. Return whether the others are worth waiting for."""
        fleet, state = self._cluster.cached_fleet(), self._observer.state()
        if not self._rollout.returns:
            state = self._with_current_failures(fleet, state.whole())
        planned, has_updated, owned = self._plan(fleet, state)
        if has_updated:  # a node that was just released may have been what held up a goal
            self._next_round = 0
            return True
        candidates = self._candidates(planned, fleet)
        self._proven |= proven_earlier(candidates, state)
        self._broken_batches &= set(self._run.batches.values())
        active = {*self._journal.ended_nodes, *self._visits, *(each.name for each in candidates)}
        self._journal.total = len(active) + owned
        usage = Usage.count(fleet, replace(state, live_runs=state.live_runs | {self._id}), self._idle_shares)
        self._refusals.clear()
        has_tried = self._carry_out(arrange(candidates, fleet, usage, self._run), candidates, usage)
        if not self._visits:
            for name, result in list(self._pending.items())[:1]:
                self._journal.waiting(name, "queued", result.reason)
        waiting = (each for each in candidates if each.name in self._refusals)
        if any(is_worth_waiting(each, self._refusals[each.name], self._rollout.started) for each in waiting):
            return True
        idle = self._clock.monotonic() - self._last_progress
        records = (readable_record(fleet.nodes[name]) for name in usage.in_progress if name in fleet.nodes)
        if has_tried or (
            (owned or any(record and record.run != self._id for record in records)) and idle < OTHER_RUN_PATIENCE
        ):
            return True
        return idle < ROOM_PATIENCE and room_may_come(fleet, usage, self._cluster.diagnose)

    def _with_current_failures(self, fleet: Fleet, state: SharedState) -> SharedState:
        """Forget the failures that are over, and store those of soaking nodes.

        The cache says where to look, and a fresh view decides.
        """

        def cached(name: str) -> NodeView | None:
            if name in self._just_written:
                return self._observer.fresh(name)
            return self._observer.view_of(fleet.gpu_node(name), state) if name in fleet.nodes else None

        broken = broken_while_soaking(state, cached, self._rollout, self._id, fleet.now)
        for failure in broken and broken_while_soaking(
            state, self._observer.fresh, self._rollout, self._id, fleet.now, {f.node for f in broken}
        ):
            fail_soak(self._cluster, failure)
            self._outcome.add(failure.node, soak_result(failure))
            self._outcome.changed, state = True, self._observer.state().whole()
        ended = ended_failures(
            ended_failures(state.failures, cached, self._rollout), self._observer.fresh, self._rollout
        )
        if ended:
            self._cluster.forget(lambda failure: failure in ended)
        return replace(state, failures=[failure for failure in state.failures if failure not in ended])

    def _plan(self, fleet: Fleet, state: SharedState) -> tuple[list[tuple[NodePlan, NodeView]], bool, int]:
        """Return the nodes that have a plan, whether a record was updated, and how many nodes other runs have."""
        planned, has_updated, owned = [], False, 0
        for name in list(self._pending):
            node, decision = self._decide(name, fleet, state)
            if node and isinstance(decision, NodePlan):
                planned.append((decision, node))
            elif isinstance(decision, RecordUpdate):
                has_updated = True
                self._just_written.add(name)
                if result := self._keeper.update(name, self._plan_node):
                    self._finish(name, result)
            elif node and isinstance(decision, OwnedByOtherRun):
                self._pending[name], owned = NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, decision.reason), owned + 1
                if closed := window_closed(self._rollout.targets[name].rollout, self._rollout.started, fleet.now):
                    self._finish(name, closed)
            elif node and isinstance(decision, Unreserve):
                has_updated |= self._lift(node, Refusal(decision.result))
            elif isinstance(decision, NodeResult):
                self._finish(name, decision)
        return planned, has_updated, owned

    def _decide(self, name: str, fleet: Fleet, state: SharedState) -> tuple[NodeView | None, Decision]:
        """Plan a node, unless none of its objects has changed since its last plan."""
        if name in self._just_written or name not in fleet.nodes:
            self._just_written.discard(name)
            node = self._observer.fresh(name)
            return node, self._plan_node(node) if node else GONE
        gpu = fleet.gpu_node(name)
        versions = [each.version for each in (gpu.node, *gpu.pods)], gpu.operator, state
        if name in self._plans and self._plans[name][0] == versions:
            _, plan, node = self._plans[name]
            return replace(node, gpu=gpu), plan
        node = self._observer.view_of(gpu, state)
        if isinstance(decision := self._plan_node(node), NodePlan):
            self._plans[name] = versions, decision, node
        return node, decision

    def _plan_node(self, node: NodeView) -> Decision:
        return plan_node(node, self._rollout, self._id)

    def _candidates(self, planned: Sequence[tuple[NodePlan, NodeView]], fleet: Fleet) -> list[Candidate]:
        """Pods are watched if the plans depend on jobs. Otherwise they are read once, and again at a node's turn."""
        names, reserved = [plan.node for plan, _ in planned if plan.actions], reserved_nodes(fleet)
        if names and (reserved or any(concerns_jobs(self._rollout.targets[name].rollout) for name in names)):
            self._occupants = dict(self._cluster.cached_workloads({*names, *reserved}))
            self._idle_shares = idle_shares(fleet, self._occupants)
        elif unseen := [name for name in names if name not in self._occupants]:
            self._occupants.update(self._cluster.read_workloads(unseen))
        return candidates_of(planned, self._occupants, self._rollout, fleet)

    def _carry_out(self, arrangement: Arrangement, candidates: Sequence[Candidate], usage: Usage) -> bool:
        """Lift reservations, start batches and reserve nodes, in that order, so the budget holds at every write.

        Return whether a write came to nothing, and is worth another try.
        """
        for member in (each for each in candidates if each.name in arrangement.waits):
            refusal = arrangement.waits[member.name]
            refusal = replace(refusal, result=merged(refusal.result, *member.plan.left))
            if not member.is_reserved or member.name in arrangement.reserved:
                self._postpone(member.name, refusal)
            elif self._lift(member.node, refusal):
                usage.unreserve([member.name])
        has_tried = False
        for batch in arrangement.starts:
            has_tried |= self._start(batch, usage)
        started = (member for batch in arrangement.starts for member in batch.members if member.name in self._visits)
        if any(map(evicts_replaceable_pods, started)):
            self._steering.away_from(each for each in candidates if each.name in self._pending)
        wanted = [(m, record) for m in arrangement.reserved.values() if (record := reservation_for(m, usage))]
        if not wanted or self._is_stopped():
            return has_tried
        if has_tried or write_reservations(self._engine, wanted, {*usage.out, *usage.reserved, *self._visits}):
            self._next_round = 0
        return True

    def _start(self, batch: Batch, usage: Usage) -> bool:
        """Claim the members. No visit moves before the round ends, so none evicts until all have been claimed."""
        has_tried = False
        for member in batch.members:
            has_tried |= self._act_on(member, usage)
            if member.name not in self._visits and batch.membership and batch.is_indivisible:
                self._broken_batches.add(batch.membership.key)
                text = f"the nodes of {batch.membership.key} go out together, and wait for {member.name}"
                for name in batch.names[batch.names.index(member.name) + 1 :]:
                    self._postpone(name, Refusal.for_now(Code.BATCH_WAITING, text))
                break
        return has_tried

    def _lift(self, node: NodeView, refusal: Refusal) -> bool:
        """Lift the node's reservation, unless its rack needs the node closed. Return whether it was lifted."""
        if (record := node.record) is None:
            return False
        if closed := kept_closed(self._cluster, node.gpu, record, self._rollout.targets[node.name].rollout.rack_label):
            self._pending[node.name] = merged(still_reserved(record, closed[1]), refusal.result)
            return False
        self._keeper.write(node.node, lifting(record))
        self._postpone(node.name, refusal)
        return True

    def _postpone(self, name: str, refusal: Refusal) -> None:
        self._pending[name], self._refusals[name] = refusal.result, refusal
        if not refusal.may_pass:
            self._finish(name, refusal.result)

    def _act_on(self, candidate: Candidate, usage: Usage) -> bool:
        """Start, finish or postpone a node. Return whether a claim came to nothing, and is worth another try."""
        name, claim, admitted = candidate.plan.node, None, admit(candidate, usage, self._run)
        if candidate.plan.actions and (isinstance(admitted, NodePlan) or admitted.rests_on_pods):
            self._occupants[name] = replace(self._cluster.read_occupants([name])[name], jobs=candidate.index)
            candidate = replace(candidate, node=replace(candidate.node, occupants=self._occupants[name]))
            admitted = admit(candidate, usage, self._run)
        if isinstance(admitted, NodePlan) and admitted.needs_claim and not self._is_stopped():
            answer = self._engine.claimer.claim(candidate, partial(self._plan_to_claim, candidate.plan), self._run)
            claim, admitted = (answer, answer.plan) if isinstance(answer, Claim) else (None, answer)
            if claim is None:
                self._plans.pop(name, None)
                self._just_written.add(name)
        if isinstance(admitted, NodePlan) and (claim or not admitted.needs_claim):
            self._begin_visit(admitted, candidate, claim, usage)
        elif isinstance(admitted, Refusal):
            # The next round decides about the reservation of a node that has just been given a job, or paused.
            is_outdated = (candidate.options.reserves or candidate.is_reserved) and not admitted.may_pass
            result = merged(admitted.result, *candidate.plan.left)
            self._postpone(name, replace(admitted, result=result, may_pass=admitted.may_pass or is_outdated))
            if is_outdated and candidate.plan.actions:
                self._just_written.add(name)
            if admitted is TRY_AGAIN:
                self._next_round = min(self._next_round, self._clock.monotonic() + ROUND_WHILE_IDLE / 10)
        return name in self._just_written

    def _plan_to_claim(self, expected: NodePlan, node: NodeView) -> NodePlan | None:
        plan = self._plan_node(node)
        is_alike = isinstance(plan, NodePlan) and plan.needs_claim and bool(plan.actions) == bool(expected.actions)
        return plan if isinstance(plan, NodePlan) and is_alike else None

    def _begin_visit(self, plan: NodePlan, candidate: Candidate, claim: Claim | None, usage: Usage) -> None:
        node = claim.before if claim else candidate.node
        self._visits[plan.node] = VisitRunner(self._engine, plan, node, claim, candidate.index)
        self._visit_counts[plan.node] += 1
        del self._pending[plan.node]
        self._plans.pop(plan.node, None)
        self._occupants.pop(plan.node, None)
        if claim:
            usage.take(node.node, plan)

    def _end_visit(self, name: str, ending: Ending) -> None:
        visit = self._visits.pop(name).visit
        if visit.is_untouched and visit.plan.batch and visit.plan.batch.is_rack:
            self._broken_batches.add(visit.plan.batch.key)
        if visit.is_untouched and visit.earlier and visit.earlier.is_reservation and not self._is_stopped():
            ending = replace(ending, plans_again=True)  # whatever stopped the visit may also end the reservation
        self._proven.update(ending.proven)
        self._lost.update(ending.lost)
        self._outcome.add(name, ending.result)
        if ending.result.reasons or not ending.plans_again:
            self._journal.ended(name, ending.result)
        self._last_progress, self._next_round = self._clock.monotonic(), 0
        self._just_written.add(name)
        if ending.plans_again and self._visit_counts[name] < MOST_VISITS:
            self._pending[name] = NOT_REACHED
        elif ending.plans_again:
            text = f"its plan changed during each of {MOST_VISITS} visits"
            self._outcome.add(name, NodeResult.of(Status.SKIPPED, Code.GOAL_CHANGED, text))

    def _finish(self, name: str, result: NodeResult) -> None:
        del self._pending[name]
        self._just_written.discard(name)
        self._outcome.add(name, result)

    def _skip_pending(self, result: NodeResult | None = None) -> None:
        for name, own in list(self._pending.items()):
            self._finish(name, result or own)
