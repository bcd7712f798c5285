"""The one engine for disruptive work: it claims nodes as the budget allows, and runs each on a thread."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from .._cluster.context import Context
from .._cluster.live import LiveFleet
from .._cluster.snapshot import read_gpu_node, read_nodes
from .._common.codes import Code
from .._common.outcome import NodeResult, Status
from .._common.times import format_timestamp
from .._config.rollout_options import RolloutOptions
from .._gpu.fleet import Fleet
from .._kube.resources import NODES
from .budget import Lack, Refusal, Usage, failure_of
from .claim import DELETED, Claim
from .decisions import Taken, Task, Tidy
from .journal import Journal
from .ledger import SharedState, StateStore
from .node_run import NodeRun
from .permissions import require, to_take_nodes
from .record import Phase, readable_record
from .survey import Survey
from .work import Work

ROUND_WHILE_IDLE, ROUND_WHILE_WORKING = 1.0, 10.0  # a node that ends starts a round at once
UNREACHED = "its turn has not come"
ROOM_PATIENCE = 300  # for nodes that hold room while they start up
OTHER_RUN_PATIENCE = 4 * 3600


def roll(context: Context, work: Work, targets: Mapping[str, RolloutOptions], fleet: Fleet, started: float) -> None:
    """With nothing to do, and in check mode, the prediction is the outcome, and nothing is written."""
    survey, store = Survey(context, work, targets, started), StateStore(context.client)
    prediction, has_work = survey.predict(fleet, store.read())
    if context.check_mode or not has_work:
        context.outcome.absorb(prediction)
        return
    require(context.client, survey.permissions | to_take_nodes(fleet.operator_namespace))
    run = secrets.token_hex(4)
    store.prepare()
    with store.run_lease(run).held(), LiveFleet(context.client, fleet.operator_namespace) as live:
        Rollout(survey, store, live, run).run()


class Rollout:
    def __init__(self, survey: Survey, store: StateStore, live: LiveFleet, run: str) -> None:
        self._survey, self._store, self._live, self._run = survey, store, live, run
        self._context, self._client = survey.context, survey.context.client
        self._pending = dict.fromkeys(survey.targets, UNREACHED)  # with why each is still waiting
        self._running: dict[Future[NodeResult], Task] = {}
        self._proven: set[str] = set()
        self._last_progress = time.monotonic()
        self._journal = Journal(self._context)

    def run(self) -> None:
        most = max(options.max_parallel for options in self._survey.targets.values())
        try:
            with ThreadPoolExecutor(most) as self._threads:
                while self._pending or self._running:
                    if self._context.abandoned():
                        self._skip_pending("the playbook was stopped")
                    elif self._pending and not self._round() and not self._running:
                        self._skip_pending()
                    self._await_next()
        finally:
            # After an error the nodes in hand have run to their end, and what they did must still be reported.
            for future, task in self._running.items():
                self._report(
                    task,
                    NodeResult.of(Status.FAILED, Code.API_ERROR, str(future.exception()))
                    if future.exception()
                    else future.result(),
                )
            self._skip_pending("the run ended before its turn")

    @property
    def _trusted(self) -> set[str]:
        """While a canary is out, its goal waits on every platform."""
        on_trial = tuple(task.goal for task in self._running.values() if task.cohort not in self._proven)
        return {cohort for cohort in self._proven if not cohort.startswith(on_trial)}

    def _round(self) -> bool:
        """Start whatever may start. Return whether there is reason to wait for the rest."""
        fleet, state = self._live.fleet(), self._store.read()
        tasks, tidied, taken = self._triage(fleet, state)
        reconsider = tidied  # a node that was just released may have been what held up its goal
        self._journal.total = self._journal.done + len(self._running) + len(tasks) + taken
        if any(map(self._survey.is_over, state.failures)):
            self._store.forget(self._survey.is_over)
        usage = self._survey.usage(fleet.nodes, state)
        for task in sorted(self._survey.in_order(tasks), key=lambda t: (not t.is_repair, t.cohort in self._proven)):
            refusal = usage.refusal(task, self._run, self._trusted)
            if refusal is None:
                reconsider = True
                usage = self._start(task) or usage
            else:
                self._postpone(task, refusal, is_final=refusal.lack is Lack.CONFIDENCE and not tidied)
        idle = time.monotonic() - self._last_progress
        others_at_work = bool(taken or usage.in_progress) and idle < OTHER_RUN_PATIENCE
        return reconsider or others_at_work or (idle < ROOM_PATIENCE and self._survey.room_may_come(fleet, usage))

    def _triage(self, fleet: Fleet, state: SharedState) -> tuple[list[Task], bool, int]:
        tasks, tidied, taken = [], False, 0
        for name in list(self._pending):
            gone = NodeResult.of(Status.SKIPPED, Code.NODE_DELETED, DELETED)
            decision = self._survey.decide(fleet.gpu_node(name), state) if name in fleet.nodes else gone
            if isinstance(decision, Task):
                tasks.append(decision)
            elif isinstance(decision, Tidy):
                self._tidy(name)
                tidied = True
            elif isinstance(decision, Taken):
                self._pending[name], taken = decision.reason, taken + 1
            else:
                self._finish(name, decision)
        return tasks, tidied, taken

    def _postpone(self, task: Task, refusal: Refusal, is_final: bool) -> None:
        result = self._survey.obstacle(task) or refusal.result
        if is_final:
            self._finish(task.node.name, result)
        else:
            self._pending[task.node.name] = result.reason

    def _start(self, task: Task) -> Usage | None:
        """Under the shared lease, decide again on fresh reads, then claim. Return the usage as it is afterwards."""
        name = task.node.name
        if obstacle := self._survey.obstacle(task, afresh=True):
            self._finish(name, obstacle)
            return None
        with self._store.claim_lease(self._run).held():
            # Nodes first: a run's lease is older than its records, so none of them is taken for an orphan.
            nodes, state = read_nodes(self._client), self._store.read()
            usage = self._survey.usage(nodes, state)
            node = read_gpu_node(self._client, name, self._live.operator())
            fresh = self._survey.decide(node, state) if node else None
            if (
                not isinstance(fresh, Task)
                or usage.refusal(fresh, self._run, self._trusted)
                or self._context.abandoned()
            ):
                return usage
            record = fresh.first_record(self._survey.work.name, self._run, format_timestamp(self._client.now()))
            claim = Claim(self._context, self._live, self._journal, fresh.node, record)
            if not claim.take():
                return usage
        self._context.outcome.changed = True
        del self._pending[name]
        usage.out[name], usage.in_progress[name] = claim.record.phase.value, fresh.goal
        self._running[self._threads.submit(NodeRun(claim, self._survey.work, fresh).run)] = fresh
        return usage

    def _tidy(self, name: str) -> None:
        """The node stays pending, for this run's own work."""
        node = read_gpu_node(self._client, name, self._live.operator())
        tidy = self._survey.decide(node, self._store.read()) if node else None
        if not isinstance(tidy, Tidy):
            return
        if tidy.after and tidy.after.phase is Phase.FAILED and tidy.record.in_progress:
            self._store.remember(failure_of(name, tidy.after))
        self._client.update(NODES, tidy.node, lambda now: tidy.patch if readable_record(now) == tidy.record else None)
        self._context.outcome.add(name, NodeResult.of(Status.CHANGED, Code.RELEASED, tidy.reason))
        self._context.outcome.diff.append(tidy.change)
        self._journal.say(name, tidy.reason)
        self._journal.event(tidy.node, tidy.after, tidy.reason)

    def _await_next(self) -> None:
        if not self._running:
            for name, awaited in islice(self._pending.items(), 1):
                self._journal.waiting(name, "queued", awaited)
            time.sleep(ROUND_WHILE_IDLE if self._pending else 0)
            return
        for future in wait(self._running, ROUND_WHILE_WORKING, FIRST_COMPLETED).done:
            result = future.result()
            task = self._running.pop(future)
            self._report(task, result)
            if task.need is None and result.status in (Status.OK, Status.CHANGED):
                self._pending[task.node.name] = UNREACHED  # this run's own work on it is still to come

    def _report(self, task: Task, result: NodeResult) -> None:
        self._last_progress = time.monotonic()
        self._context.outcome.add(task.node.name, result)
        if result.status is Status.CHANGED and task.need:
            self._proven.add(task.cohort)
        self._journal.ended(task.node.name, result)

    def _finish(self, name: str, result: NodeResult) -> None:
        del self._pending[name]
        self._context.outcome.add(name, result)

    def _skip_pending(self, reason: str | None = None) -> None:
        for name, waiting_for in list(self._pending.items()):
            self._finish(name, NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, reason or waiting_for))
