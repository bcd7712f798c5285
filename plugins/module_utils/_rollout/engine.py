"""The one engine for disruptive work: it claims nodes as the budget allows, and runs each on a thread."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from .._cluster.context import ANNOUNCE_EVERY, Context
from .._cluster.live import LiveFleet
from .._cluster.snapshot import read_gpu_node, read_nodes
from .._common.outcome import NodeResult, Status
from .._common.times import format_timestamp
from .._gpu.fleet import DEFAULT_NAMESPACE, Fleet
from .._kube.resources import NODES
from .budget import Lack, Refusal, Usage
from .claim import Claim
from .node_run import NodeRun
from .options import RolloutOptions
from .record import Phase, Record, readable_record
from .state import SharedState, StateStore
from .survey import Survey
from .triage import Taken, Task, Tidy
from .work import Work

ROUND_WHILE_IDLE, ROUND_WHILE_WORKING = 1.0, 10.0  # a node that ends starts a round at once
ROOM_PATIENCE = 300  # for nodes that hold room while they start up
OTHER_RUN_PATIENCE = 4 * 3600


def roll(context: Context, work: Work, targets: Mapping[str, RolloutOptions], fleet: Fleet, started: float) -> None:
    """With nothing to do, and in check mode, the prediction is the outcome, and nothing is written."""
    survey, store = Survey(context, work, targets, started), StateStore(context.client)
    prediction, has_work = survey.predict(fleet, store.read())
    if context.check_mode or not has_work:
        context.outcome.absorb(prediction)
        return
    run = secrets.token_hex(4)
    namespace = fleet.operator.namespace if fleet.operator else DEFAULT_NAMESPACE
    store.prepare()
    with store.run_lease(run).held(), LiveFleet(context.client, namespace) as live:
        Rollout(survey, store, live, run).run()


class Rollout:
    def __init__(self, survey: Survey, store: StateStore, live: LiveFleet, run: str) -> None:
        self._survey, self._store, self._live, self._run = survey, store, live, run
        self._context, self._client = survey.context, survey.context.client
        self._pending = dict.fromkeys(survey.targets, "it was not reached")  # with why each is still waiting
        self._running: dict[Future[NodeResult], Task] = {}
        self._proven: set[str] = set()
        self._last_progress = self._announced = time.monotonic()
        self._ended = self._expected = 0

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
                    task, NodeResult(Status.FAILED, str(future.exception())) if future.exception() else future.result()
                )
            self._skip_pending("the run ended before its turn")

    def _round(self) -> bool:
        """Start whatever may start. Return whether there is reason to wait for the rest."""
        fleet, state = self._live.fleet(), self._store.read()
        tasks, reconsider, taken = self._triage(fleet, state)
        self._expected = self._ended + len(self._running) + len(tasks)
        usage = Usage.count(fleet.nodes, state, self._survey.healthy)
        for task in self._survey.in_order(tasks):
            refusal = usage.refusal(task, self._run, self._proven)
            if refusal is None:
                reconsider = True
                usage = self._start(task) or usage
            else:
                self._postpone(task, refusal)
        idle = time.monotonic() - self._last_progress
        others_at_work = (taken or bool(usage.in_progress)) and idle < OTHER_RUN_PATIENCE
        return reconsider or others_at_work or (idle < ROOM_PATIENCE and self._survey.room_may_come(fleet, usage))

    def _triage(self, fleet: Fleet, state: SharedState) -> tuple[list[Task], bool, bool]:
        tasks, tidied, taken = [], False, False
        for name in list(self._pending):
            gone = NodeResult(Status.SKIPPED, "the node was deleted")
            decision = self._survey.decide(fleet.gpu_node(name), state) if name in fleet.nodes else gone
            if isinstance(decision, Task):
                tasks.append(decision)
            elif isinstance(decision, Tidy):
                self._tidy(name)
                tidied = True
            elif isinstance(decision, Taken):
                self._pending[name], taken = decision.reason, True
            else:
                self._finish(name, decision)
        return tasks, tidied, taken

    def _postpone(self, task: Task, refusal: Refusal) -> None:
        if refusal.lack is Lack.CONFIDENCE:
            self._finish(task.node.name, self._survey.obstacle(task) or refusal.result)
        else:
            self._pending[task.node.name] = (self._survey.obstacle(task) or refusal.result).reason

    def _start(self, task: Task) -> Usage | None:
        """Under the shared lease, decide again on fresh reads, then claim. Return the usage as it is afterwards."""
        name = task.node.name
        if obstacle := self._survey.obstacle(task, afresh=True):
            self._finish(name, obstacle)
            return None
        with self._store.claim_lease(self._run).held():
            # Nodes first: a run's lease is older than its records, so none of them is taken for an orphan.
            nodes, state = read_nodes(self._client), self._store.read()
            usage = Usage.count(nodes, state, self._survey.healthy)
            node = read_gpu_node(self._client, name, self._live.operator())
            fresh = self._survey.decide(node, state) if node else None
            if (
                not isinstance(fresh, Task)
                or usage.refusal(fresh, self._run, self._proven)
                or self._context.abandoned()
            ):
                return usage
            claim = Claim(self._context, self._live, fresh.node, self._first_record(fresh))
            if not claim.take():
                return usage
        self._context.outcome.changed = True
        del self._pending[name]
        usage.out[name], usage.in_progress[name] = claim.record.phase.value, fresh.goal
        claim.announce(f"{claim.record.phase.value} for {fresh.goal}")
        self._running[self._threads.submit(NodeRun(claim, self._survey.work, fresh).run)] = fresh
        return usage

    def _first_record(self, task: Task) -> Record:
        earlier = task.record
        return Record(
            phase=Phase.DRAINING if task.need else Phase.VERIFYING,
            work=earlier.work if earlier and not task.need else self._survey.work.name,
            goal=task.goal,
            run=self._run,
            since=format_timestamp(self._client.now()),
            was_cordoned=earlier.was_cordoned if earlier else task.node.cordoned,
            applied=earlier is not None,
        )

    def _tidy(self, name: str) -> None:
        """The node stays pending, for this run's own work."""
        node = read_gpu_node(self._client, name, self._live.operator())
        tidy = self._survey.decide(node, self._store.read()) if node else None
        if not isinstance(tidy, Tidy):
            return
        if tidy.releases and tidy.record.applied:
            self._store.forget(lambda failure: failure.node == name)
        self._client.update(NODES, tidy.node, lambda now: tidy.patch if readable_record(now) == tidy.record else None)
        self._context.outcome.add(name, NodeResult(Status.CHANGED, tidy.reason))
        self._context.outcome.diff.append(tidy.change)
        self._context.progress(f"{name}: {tidy.reason}")

    def _await_next(self) -> None:
        if not self._running:
            if self._pending and time.monotonic() - self._announced > ANNOUNCE_EVERY:
                self._announced = time.monotonic()
                self._context.progress("{}: waiting: {}".format(*next(iter(self._pending.items()))))
            time.sleep(ROUND_WHILE_IDLE if self._pending else 0)
            return
        for future in wait(self._running, ROUND_WHILE_WORKING, FIRST_COMPLETED).done:
            result = future.result()
            task = self._running.pop(future)
            self._report(task, result)
            if task.need is None and result.status in (Status.OK, Status.CHANGED):
                self._pending[task.node.name] = "it was not reached"  # this run's own work on it is still to come

    def _report(self, task: Task, result: NodeResult) -> None:
        self._ended += 1
        self._last_progress = time.monotonic()
        self._context.outcome.add(task.node.name, result)
        if result.status is Status.CHANGED and task.need:
            self._proven.add(task.goal)
            self._context.outcome.diff.append(task.need.change)
        self._context.progress(
            f"{task.node.name}: {result.status.value}, {result.reason} ({self._ended} of {self._expected})"
        )

    def _finish(self, name: str, result: NodeResult) -> None:
        del self._pending[name]
        self._context.outcome.add(name, result)

    def _skip_pending(self, reason: str | None = None) -> None:
        for name, waiting_for in list(self._pending.items()):
            self._finish(name, NodeResult(Status.SKIPPED, reason or waiting_for))
