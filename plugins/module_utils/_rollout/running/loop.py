"""The one loop of a rollout. Each pass guards the cordons, moves every visit on, and starts the nodes that may start.

It is given its clock and its cluster, so the simulation runs this very code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Callable

from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.outcome import OK, NodeResult, Outcome, Status
from ..._common.text import counted
from ..._common.times import format_timestamp
from ..._gpu.fleet import Fleet
from ..interfaces import Clock, Cluster
from ..model import NodePlan, NodeView
from ..planning.plan import Decision, OwnedByOtherRun, Unreserve
from ..planning.updates import RecordUpdate
from ..scheduling.arrange import arrange
from ..scheduling.budget import Usage, room_may_come
from ..scheduling.candidate import Candidate, Refusal
from ..scheduling.rounds import proven_earlier
from ..scheduling.schedule import is_worth_waiting, window_closed, window_end
from ..stored.marks import Marks
from ..stored.record import readable_record
from ..stored.state import SharedState
from ..visiting.bookkeeping import prune_progress
from ..visiting.claim import Claimer
from ..visiting.results import STOPPED
from ..visiting.visits import Visits
from ..work import Rollout
from .backlog import NOT_REACHED, Backlog
from .dispatch import Dispatcher
from .guard import RecordKeeper
from .journal import Journal
from .observe import Observer
from .parts import Engine
from .quarantine import write_quarantines
from .steering import Steering

ROUND_WHILE_IDLE, ROUND_WHILE_WORKING = 1.0, 10.0  # the end of a visit or an awaited pod starts one at once
ROUND_AFTER_A_TRY = 0.1
ROOM_PATIENCE = 300  # for nodes that hold room while they start up
OTHER_RUN_PATIENCE = 4 * 3600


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
        engine = Engine(rollout, cluster, clock, self._observer, claimer, marks, self._journal, outcome)
        self._keeper, self._steering = RecordKeeper(engine), Steering(cluster, run_id)
        self._backlog = Backlog(engine, run_id)
        self._visits = Visits(engine, self._backlog, run_id, is_stopped)
        self._dispatcher = Dispatcher(engine, self._backlog, self._visits, self._keeper, self._steering)
        self._engine, self._to_quarantine = engine, list(rollout.faulty)
        self._faults_seen = set(rollout.faulty)  # each is offered for a quarantine once
        self._error: FleetError | None = None
        self._last_progress, self._next_round = clock.monotonic(), 0.0

    def run(self) -> None:
        """Run until every node has its result. After an error no node is taken, but the visits under way go on."""
        pending, runners = self._backlog.pending, self._visits.runners
        try:
            while pending or runners:
                earlier = set(runners)
                self._pass()
                if runners.keys() - earlier:  # a new visit has its first step to take
                    continue
                if runners or (pending and self._next_round > self._clock.monotonic()):
                    self._cluster.wait()
        finally:
            self._backlog.skip_pending(NOT_REACHED)
        self._steering.clear()
        if self._error:
            raise self._error
        if self._rollout.spans_runs:
            fleet = self._cluster.cached_fleet()
            prune_progress(self._cluster, self._observer.state(), self._rollout, fleet, self._outcome)

    def _pass(self) -> None:
        backlog, runners = self._backlog, self._visits.runners
        for name, runner in list(runners.items()):
            ending = runner.step(self._visits.run)
            self._error = self._error or runner.error
            if ending:
                self._visits.end(name, ending)
                self._last_progress, self._next_round = self._clock.monotonic(), 0
        if self._error or self._is_stopped():
            backlog.skip_pending(NOT_REACHED if self._error else STOPPED)
        try:
            self._keeper.guard_cordons(runners, self._id)
            if backlog.pending and (backlog.has_newly_ended_pod() or self._clock.monotonic() >= self._next_round):
                self._next_round = self._clock.monotonic() + (ROUND_WHILE_WORKING if runners else ROUND_WHILE_IDLE)
                if not self._round() and not runners:
                    backlog.skip_pending()
        except FleetError as error:
            self._error = self._error or error
            backlog.skip_pending(NOT_REACHED)

    def _round(self) -> bool:
        """Plan the pending nodes, and start those that may start. Return whether the others are worth waiting for."""
        backlog, visits = self._backlog, self._visits
        if self._to_quarantine and self._quarantine():
            return True
        if self._rollout.only_quarantines:
            backlog.skip_pending(OK)
            return False
        fleet, state = self._cluster.cached_fleet(), self._observer.state()
        if not self._rollout.returns:
            state = backlog.with_current_failures(fleet, state.whole())
        backlog.refusals.clear()
        planned, has_updated, owned = self._plan(fleet, state)
        if has_updated:  # a node that was just released may have been what held up a goal
            self._next_round = 0
            return True
        candidates = backlog.candidates(planned, fleet)
        visits.proven |= proven_earlier(candidates, state)
        visits.broken_batches &= set(visits.run().batches.values())
        self._journal.expect([*owned, *(each.name for each in candidates)])
        usage = Usage.count(fleet, replace(state, live_runs=state.live_runs | {self._id}), backlog.idle_shares)
        if self._dispatcher.carry_out(arrange(candidates, fleet, usage, visits.run()), candidates, usage):
            self._next_round = min(self._next_round, self._clock.monotonic() + ROUND_AFTER_A_TRY)
            return True
        return bool(visits.runners) or self._stays(candidates) or self._awaits_room(fleet, usage, owned)

    def _quarantine(self) -> bool:
        """Close the faulty nodes before anything else. Return whether some must be tried again."""
        names, self._to_quarantine = self._to_quarantine, write_quarantines(self._engine, self._to_quarantine)
        for name in names:
            self._backlog.plan_afresh(name)
        self._engine.claimer.note_attempt(is_stuck=bool(self._to_quarantine), name=(self._to_quarantine or names)[0])
        return bool(self._to_quarantine)

    def _queues_quarantine(self, node: NodeView, decision: Decision) -> bool:
        """Queue a node whose fault has appeared during this run, or that another run has left with one."""
        if isinstance(decision, OwnedByOtherRun):
            self._faults_seen.discard(node.name)
        elif node.name not in self._faults_seen and self._rollout.lacks_quarantine(node):
            self._faults_seen.add(node.name)
            self._to_quarantine.append(node.name)
            return True
        return False

    def _stays(self, candidates: Sequence[Candidate]) -> bool:
        """Return whether the run stays for jobs to end or for a soak, and say so."""
        refusals, started = self._backlog.refusals, self._rollout.started
        awaited = [c for c in candidates if c.name in refusals and is_worth_waiting(c, refusals[c.name], started)]
        if awaited:
            first = min(awaited, key=lambda each: not each.is_reserved)
            end = window_end(first.options, started)
            until = f" until {format_timestamp(end)} at the latest" if end else ""
            text = f"{refusals[first.name].result.reason}; this run stays for {counted(len(awaited), 'node')}{until}"
            self._journal.if_news(first.name, text)
        return bool(awaited)

    def _awaits_room(self, fleet: Fleet, usage: Usage, owned: Sequence[str]) -> bool:
        """Return whether another run is at work, or a node that holds room is starting."""
        for name, result in list(self._backlog.pending.items())[:1]:
            if result.code is not Code.RESERVED and result != NOT_REACHED:
                self._journal.waiting(name, "queued", result.reason)
        idle = self._clock.monotonic() - self._last_progress
        records = (readable_record(fleet.nodes[name]) for name in usage.in_progress if name in fleet.nodes)
        if (owned or any(record and record.run != self._id for record in records)) and idle < OTHER_RUN_PATIENCE:
            return True
        return idle < ROOM_PATIENCE and room_may_come(fleet, usage, self._cluster.diagnose)

    def _plan(self, fleet: Fleet, state: SharedState) -> tuple[list[tuple[NodePlan, NodeView]], bool, list[str]]:
        """Return the nodes that have a plan, whether a record was updated, and the nodes that other runs have."""
        planned, has_updated, owned = [], False, []
        for name in list(self._backlog.pending):
            node, decision = self._backlog.decide(name, fleet, state)
            if node and self._queues_quarantine(node, decision):
                has_updated = True
            elif node and isinstance(decision, NodePlan):
                planned.append((decision, node))
            elif isinstance(decision, RecordUpdate):
                has_updated = True
                self._backlog.just_written.add(name)
                if result := self._keeper.update(name, self._backlog.plan_node):
                    self._backlog.finish(name, result)
            elif node and isinstance(decision, OwnedByOtherRun):
                self._backlog.pending[name] = NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, decision.reason)
                owned.append(name)
                if closed := window_closed(self._rollout.targets[name].rollout, self._rollout.started, fleet.now):
                    self._backlog.finish(name, closed)
            elif node and isinstance(decision, Unreserve):
                has_updated |= self._dispatcher.lift(node, Refusal(decision.result))
            elif isinstance(decision, NodeResult):
                self._backlog.finish(name, decision)
        return planned, has_updated, owned
