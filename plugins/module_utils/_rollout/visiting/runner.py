"""Driving one visit: look at the node, ask for the next command, and have it executed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Callable

from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.outcome import NodeResult, Status
from ..._kube.workloads.jobs import Jobs
from ..model import NodePlan, NodeView, Run, Wait
from ..planning.drain import plan_drain
from ..running.parts import Engine
from ..work import ActionFailed
from .advance import advance
from .claim import Claim
from .claimed import NodeLost, fingerprint_of
from .execute import Executor
from .finish import Ending
from .verify import Baseline
from .visit import Command, Evictions, FailDrain, FailNode, RestoreCordon, Stage, Visit

STATE_AGE_BEFORE_ACTION, STATE_AGE_AFTER_ACTION = 2.0, 10.0  # how long a pause may go unnoticed during a wait
COMMANDS_PER_STEP = 4  # before the other visits get their turn


class VisitRunner:
    def __init__(self, engine: Engine, plan: NodePlan, node: NodeView, claim: Claim | None, jobs: Jobs) -> None:
        self._engine, self._cluster, self._observer = engine, engine.cluster, engine.observer
        self._counts_heartbeats = not plan.hold and (plan.returning is None or plan.returning.verify)
        baseline = Baseline.of(self._with_heartbeats(node), after_person=plan.returning is not None)
        options = engine.rollout.targets[plan.node].rollout
        options = replace(options, drain=replace(options.drain, is_overdue=plan.is_overdue))
        self.visit = Visit(plan, options, node.record, baseline, evictions=Evictions(jobs=jobs))
        self._executor = Executor(engine, self.visit)
        self._finisher = self._executor.finisher
        self._executor.begin(claim)
        self._judged: object = None
        self._needs_fresh_view = bool(claim)  # an idle node then needs no watch of its pods
        self.error: FleetError | None = None  # that ended the visit, and should end the run

    def step(self, current_run: Callable[[], Run]) -> Ending | None:
        """Do whatever can be done now, without waiting. Return how the visit ended, if it has."""
        run = current_run()
        try:
            with suppress(NodeLost):  # the next step's fresh view shows what became of the node
                self._collect_evictions(run)
                self._collect_action(run)
                if not self._finisher.ending and (self._needs_fresh_view or self._is_worth_a_fresh_view(run)):
                    self._execute(current_run)
        except FleetError as error:
            self._end_after(error, run)
        if self._finisher.ending:
            self._cluster.stop_watching(self.visit.name)
            self._executor.tester.clean_up()
        return self._finisher.ending

    def _is_worth_a_fresh_view(self, run: Run) -> bool:
        """Return whether the cached view, which costs no request, shows something to do.

        A lifted cordon is restored here, because that is too urgent to wait for a fresh view.
        """
        visit, gpu = self.visit, self._cluster.cached_node(self.visit.name)
        occupants = (
            self._cluster.cached_occupants(visit.name) if visit.stage in (Stage.DRAINING, Stage.TESTING) else None
        )
        pods = [pod.version for pod in (*occupants.pods, *occupants.launched)] if occupants else None
        earlier, self._judged = self._judged, (fingerprint_of(gpu, self._engine.clock), pods, run.is_stopped, run.busy)
        if earlier == self._judged:
            return False
        node = None
        if gpu:
            state = self._observer.state(STATE_AGE_AFTER_ACTION if visit.performed else STATE_AGE_BEFORE_ACTION)
            node = self._with_heartbeats(replace(self._observer.view_of(gpu, state), occupants=occupants))
        command = self._decide(node, run)
        if isinstance(command, RestoreCordon):
            self._executor.execute(command, node, run)
        return not isinstance(command, (Wait, RestoreCordon))

    def _execute(self, current_run: Callable[[], Run]) -> None:
        """Decide on fresh views and execute the commands, until the visit has to wait.

        The run is asked for again each time: a write can take long, and the playbook may be stopped meanwhile.
        """
        self._needs_fresh_view = True
        for _ in range(COMMANDS_PER_STEP):
            node, run = self._fresh_view(), current_run()
            if isinstance(command := self._decide(node, run), Wait):
                break
            self._executor.is_queued = False
            self._executor.execute(command, node, run)
            if self._finisher.ending or self._executor.is_queued or self.visit.has_task:
                break
        self._needs_fresh_view = False

    def _decide(self, node: NodeView | None, run: Run) -> Command:
        visit, now = self.visit, self._engine.clock.monotonic()
        if node:
            self._learn_from(node, now)
        command = advance(visit, node, self._engine.rollout, run, now)
        if isinstance(command, Wait):
            if command.is_for_others:
                visit.deadline = now + visit.limit
            awaited = self._executor.action[1].awaited if self._executor.action else command.awaited
            if awaited:
                self._engine.journal.waiting(visit.name, visit.stage.name.lower(), awaited)
        return command

    def _learn_from(self, node: NodeView, now: float) -> None:
        """Update what the visit remembers of its node."""
        visit, occupants = self.visit, node.occupants
        visit.baseline = visit.baseline.updated(node)
        if occupants is None:
            return
        if test_pod := visit.test_pod:  # once it is bound, its absence means a deletion
            visit.test_pod = next((pod for pod in occupants.launched if pod.uid == test_pod.uid), test_pod)
        if any(pod.uid in visit.evictions.evicted for pod in occupants.pods):
            visit.evictions.last_occupied = now
        if visit.is_untouched and visit.plan.batch and visit.plan.batch.is_rack:
            visit.has_jobs = bool(plan_drain(occupants, visit.options.drain).jobs)

    def _fresh_view(self) -> NodeView | None:
        node = self._observer.fresh_with_occupants(self.visit.name)
        return self._with_heartbeats(node) if node else None

    def _with_heartbeats(self, node: NodeView) -> NodeView:
        return self._observer.with_heartbeats(node) if self._counts_heartbeats else node

    def _collect_evictions(self, run: Run) -> None:
        """Note how a round of evictions ended. An error after some have succeeded is a failed drain, with its cost."""
        if not self._executor.evictor.has_answers:
            return
        error, self._judged = self._executor.evictor.collect(), None
        if error and not self.visit.evictions.evicted:
            raise error
        if error:
            self._executor.execute(FailDrain(Code.DRAIN_FAILED, str(error).rstrip(".")), self._fresh_view(), run)

    def _collect_action(self, run: Run) -> None:
        executor = self._executor
        if not executor.action or not executor.action[0].done():
            return
        task, executor.action, self.visit.has_task = executor.action[0], None, False
        self.visit.stage, self._judged = Stage.VERIFYING, None
        try:
            task.result()
        except ActionFailed as failure:
            failed = FailNode(Code.ACTION_FAILED, str(failure), (self.visit.performed[-1].goal,), failure.finding)
            executor.execute(failed, self._observer.fresh(self.visit.name), run)
        else:
            if node := self._cluster.cached_node(self.visit.name):
                executor.finish_action(node.node, run)

    def _end_after(self, error: FleetError, run: Run) -> None:
        """Give an untouched node back if the API server still lets us. A changed node is left to the next run."""
        self.error = self.error or error
        if self.visit.has_task:  # its thread ends by itself, and then the visit goes on or fails again
            return
        if self.visit.is_claimed and not self.visit.performed:
            with suppress(FleetError, NodeLost):
                if node := self._cluster.read_node(self.visit.name):
                    self._finisher.give_back(node, run, str(error))
        self._finisher.end(NodeResult.of(Status.FAILED, Code.API_ERROR, str(error)))
