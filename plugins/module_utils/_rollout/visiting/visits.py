"""The visits that a run has under way, and what the earlier ones have shown."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Callable

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..goals import Goal
from ..model import NodePlan, Run
from ..running.backlog import NOT_REACHED, Backlog
from ..running.parts import Engine
from ..scheduling.candidate import Candidate
from .claim import Claim
from .finish import Ending
from .runner import VisitRunner

MOST_VISITS = 4  # to one node in one run


class Visits:
    def __init__(self, engine: Engine, backlog: Backlog, run_id: str, is_stopped: Callable[[], bool]) -> None:
        self._engine, self._backlog, self._id, self._is_stopped = engine, backlog, run_id, is_stopped
        self.runners: dict[str, VisitRunner] = {}
        self.proven: set[Goal] = set()
        self.broken_batches: set[str] = set()
        self._lost: set[Goal] = set()
        self._evicted_from: set[str] = set()
        self._counts: Counter[str] = Counter()

    def run(self) -> Run:
        """Return what the pure code may know of this run just now."""
        visits = [runner.visit for runner in self.runners.values()]
        batches = {v.name: v.plan.batch for v in visits if v.plan.batch and v.plan.batch.is_indivisible}
        return Run(
            self._id,
            self._engine.rollout.started,
            proven=frozenset(self.proven),
            visiting={visit.name: visit.goals for visit in visits},
            is_stopped=self._is_stopped(),
            idle_shares=self._backlog.idle_shares,
            batches={name: batch.key for name, batch in batches.items()},
            busy=frozenset(v.name for v in visits if v.has_jobs and v.name in batches and batches[v.name].is_rack),
            broken_batches=frozenset(self.broken_batches),
            lost=frozenset(self._lost),
            evicted_from=frozenset(self._evicted_from),
        )

    def begin(self, plan: NodePlan, candidate: Candidate, claim: Claim | None) -> None:
        self._engine.journal.begun(plan.node)
        node = claim.before if claim else candidate.node
        self.runners[plan.node] = VisitRunner(self._engine, plan, node, claim, candidate.index)
        self._counts[plan.node] += 1
        self._backlog.take(plan.node)

    def end(self, name: str, ending: Ending) -> None:
        """Report the visit's result, and put the node back in the backlog if it may need more."""
        visit, outcome = self.runners.pop(name).visit, self._engine.outcome
        if visit.is_untouched and visit.plan.batch and visit.plan.batch.is_rack:
            self.broken_batches.add(visit.plan.batch.key)
        if visit.is_untouched and visit.earlier and visit.earlier.is_reservation and not self._is_stopped():
            ending = replace(ending, plans_again=True)  # whatever stopped the visit may also end the reservation
        self.proven.update(ending.proven)
        self._lost.update(ending.lost)
        if visit.evictions.evicted:
            self._evicted_from.add(name)
        outcome.add(name, ending.result)
        if ending.result.reasons or not ending.plans_again:
            self._engine.journal.ended(name, ending.result)
        self._backlog.plan_afresh(name)
        if ending.plans_again and self._counts[name] < MOST_VISITS:
            self._backlog.pending[name] = NOT_REACHED
        elif ending.plans_again:
            text = f"its plan changed during each of {MOST_VISITS} visits"
            outcome.add(name, NodeResult.of(Status.SKIPPED, Code.GOAL_CHANGED, text))
