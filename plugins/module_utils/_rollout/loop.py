"""The one loop of a rollout. Each pass guards the cordons, moves every visit on, and starts the nodes that may start.

It is given its clock and its cluster, so the simulation runs this very code.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Callable

from .._common.codes import Code
from .._common.errors import FleetError
from .._common.outcome import NodeResult, Outcome, Status, merged
from .._gpu.fleet import Fleet
from .._gpu.occupants import Occupants
from .budget import Usage
from .claim import TRY_AGAIN, Claim, Claimer
from .execute import Ending, Engine
from .goals import Goal
from .guard import RecordKeeper
from .interfaces import Clock, Cluster
from .journal import Journal
from .marks import Marks
from .model import NodePlan, NodeView, Run
from .observe import Observer
from .plan import Decision, OwnedByOtherRun, plan_node
from .predict import ended_failures, room_may_come
from .results import GONE, STOPPED
from .runner import VisitRunner
from .schedule import Candidate, Refusal, admit, in_order, window_closed
from .state import SharedState
from .updates import RecordUpdate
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
        self._keeper = RecordKeeper(self._engine)
        self._pending = dict.fromkeys(rollout.targets, NOT_REACHED)  # each with its result if its turn never comes
        self._visits: dict[str, VisitRunner] = {}
        self._visit_counts = dict.fromkeys(rollout.targets, 0)
        self._proven: set[Goal] = set()
        self._plans: dict[str, tuple[object, NodePlan, NodeView]] = {}  # with the versions that each was made from
        self._occupants: dict[str, Occupants] = {}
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
        if self._error:
            raise self._error

    @property
    def _run(self) -> Run:
        visiting = {name: runner.visit.goals for name, runner in self._visits.items()}
        return Run(self._id, self._rollout.started, frozenset(self._proven), visiting, self._is_stopped())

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
            state = self._without_ended_failures(fleet, state.whole())
        candidates, has_updated, owned = self._plan(fleet, state)
        if has_updated:  # a node that was just released may have been what held up a goal
            self._next_round = 0
            return True
        active = {*self._journal.ended_nodes, *self._visits, *(each.plan.node for each in candidates)}
        self._journal.total = len(active) + owned
        usage, has_tried = Usage.count(fleet, replace(state, live_runs=state.live_runs | {self._id})), False
        for candidate in in_order(candidates, self._run):
            has_tried |= self._act_on(candidate, usage)
        if not self._visits:
            for name, result in list(self._pending.items())[:1]:
                self._journal.waiting(name, "queued", result.reason)
        idle = self._clock.monotonic() - self._last_progress
        if has_tried or ((owned or usage.in_progress) and idle < OTHER_RUN_PATIENCE):
            return True
        return idle < ROOM_PATIENCE and room_may_come(fleet, usage, self._cluster.diagnose)

    def _without_ended_failures(self, fleet: Fleet, state: SharedState) -> SharedState:
        """Forget the failures that are over. The cache says where to look, and a fresh view decides."""

        def cached(name: str) -> NodeView | None:
            if name in self._just_written:
                return self._observer.fresh(name)
            return self._observer.view_of(fleet.gpu_node(name), state) if name in fleet.nodes else None

        ended = ended_failures(
            ended_failures(state.failures, cached, self._rollout), self._observer.fresh, self._rollout
        )
        if ended:
            self._cluster.forget(lambda failure: failure in ended)
        return replace(state, failures=[failure for failure in state.failures if failure not in ended])

    def _plan(self, fleet: Fleet, state: SharedState) -> tuple[list[Candidate], bool, int]:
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
            elif isinstance(decision, NodeResult):
                self._finish(name, decision)
        return self._candidates(planned), has_updated, owned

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
        """A record of this run on a node that it is not visiting is left from a claim that could not be undone."""
        others = replace(node.state, live_runs=node.state.live_runs - {self._id})
        return plan_node(replace(node, state=others), self._rollout)

    def _candidates(self, planned: Iterable[tuple[NodePlan, NodeView]]) -> list[Candidate]:
        """Pods are read once, to order the nodes. They are read again for each node when its turn comes."""
        planned = list(planned)
        if unseen := [plan.node for plan, _ in planned if plan.actions and plan.node not in self._occupants]:
            self._occupants.update(self._cluster.read_occupants(unseen))
        targets = self._rollout.targets
        return [
            Candidate(plan, replace(node, occupants=self._occupants.get(plan.node)), targets[plan.node].rollout)
            for plan, node in planned
        ]

    def _act_on(self, candidate: Candidate, usage: Usage) -> bool:
        """Start, finish or postpone a node. Return whether a claim came to nothing, and is worth another try."""
        name, claim, admitted = candidate.plan.node, None, admit(candidate, usage, self._run)
        if candidate.plan.actions and (isinstance(admitted, NodePlan) or admitted.rests_on_pods):
            self._occupants.update(self._cluster.read_occupants([name]))
            candidate = replace(candidate, node=replace(candidate.node, occupants=self._occupants[name]))
            admitted = admit(candidate, usage, self._run)
        if isinstance(admitted, NodePlan) and admitted.needs_claim and not self._is_stopped():
            answer = self._engine.claimer.claim(candidate, partial(self._plan_to_claim, candidate.plan), self._run)
            claim, admitted = (answer, answer.plan) if isinstance(answer, Claim) else (None, answer)
            if claim is None:
                self._plans.pop(name, None)
                self._just_written.add(name)
        if isinstance(admitted, NodePlan) and (claim or not admitted.needs_claim):
            self._begin_visit(admitted, claim.before if claim else candidate.node, claim, usage)
        elif isinstance(admitted, Refusal):
            self._pending[name] = merged(admitted.result, *candidate.plan.left)
            if not admitted.may_pass:
                self._finish(name, self._pending[name])
            if admitted is TRY_AGAIN:
                self._next_round = min(self._next_round, self._clock.monotonic() + ROUND_WHILE_IDLE / 10)
        return name in self._just_written

    def _plan_to_claim(self, expected: NodePlan, node: NodeView) -> NodePlan | None:
        plan = self._plan_node(node)
        is_alike = isinstance(plan, NodePlan) and plan.needs_claim and bool(plan.actions) == bool(expected.actions)
        return plan if isinstance(plan, NodePlan) and is_alike else None

    def _begin_visit(self, plan: NodePlan, node: NodeView, claim: Claim | None, usage: Usage) -> None:
        self._visits[plan.node] = VisitRunner(self._engine, plan, node, claim)
        self._visit_counts[plan.node] += 1
        del self._pending[plan.node]
        self._plans.pop(plan.node, None)
        self._occupants.pop(plan.node, None)
        if claim:
            usage.take(node.node, plan.goals)

    def _end_visit(self, name: str, ending: Ending) -> None:
        del self._visits[name]
        self._proven.update(ending.proven)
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
