"""One claimed node, from its drain to its release."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import Callable

from .._common.codes import Code
from .._common.errors import FleetError
from .._common.outcome import OK, NodeResult, Status
from .._common.text import shortened
from .._common.times import format_duration, format_timestamp
from .._gpu.deadlocks import stuck_pods, why_not_forced
from .._gpu.fleet import GpuNode
from .._gpu.mig.manager import left_paused
from .._kube.objects import Json
from .._kube.resources import PODS
from .claim import Claim, Lost
from .decisions import Task
from .eviction import BackOff, Drainer, DrainFailure
from .ledger import Failure, StateStore
from .record import Phase, Record
from .triage import only_needs_verifying
from .work import NodeFailure, Work

ADOPTED_TIMEOUT = 1800  # for an interrupted run's node, whose own limit is not recorded
LONGEST_CAUSE = 800


class NodeRun:
    """Also the `Hands` that the work applies itself with."""

    def __init__(self, claim: Claim, work: Work, task: Task) -> None:
        self.client = claim.context.client
        self._claim, self._work, self._task = claim, work, task
        self._diagnose = claim.context.reader.diagnose
        self._store = StateStore(self.client)
        self._timeout = task.options.node_timeout or (task.need.timeout if task.need else ADOPTED_TIMEOUT)
        self._deadline = time.monotonic() + self._timeout

    def run(self) -> NodeResult:
        try:
            return self._run()
        except Lost as lost:
            return NodeResult.of(Status.SKIPPED, Code.NODE_DELETED, str(lost))
        except FleetError as error:
            with suppress(FleetError, Lost):
                self._give_back(str(error))
            raise

    def look(self) -> GpuNode:
        return self._claim.look()

    def patch_node(self, patch: Json) -> None:
        self._claim.patch(patch)

    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def wait(self, missing: Callable[[GpuNode], str | None]) -> GpuNode:
        """The watch says when to look; only a fresh read may end the wait, with success or with failure."""
        judged: object = None

        def still_missing(node: GpuNode) -> str | None:
            self._claim.keep_cordon(node.node)
            for pod in stuck_pods(node):
                if not why_not_forced(pod):
                    self.client.delete(PODS, pod, force=True)
            return missing(node)

        def done() -> GpuNode | None:
            nonlocal judged
            node = self._claim.glance()
            # Every change in the fleet wakes us. Only one of this node, or the next second, is worth judging.
            earlier, judged = judged, (int(time.monotonic()), [each.version for each in (node.node, *node.pods)])
            if judged == earlier:
                return None
            with suppress(NodeFailure, BackOff):
                if lacks := still_missing(node):
                    self._claim.announce_wait(lacks)
                    return None
            return None if still_missing(node := self.look()) else node

        if node := self._claim.live.wait(done, self.time_left()):
            return node
        if lacks := missing(node := self.look()):
            diagnosis = self._diagnose(node)
            finding = diagnosis.finding if diagnosis else None
            raise NodeFailure(f"gave up after {format_duration(self._timeout)}: {lacks}", finding)
        return node

    def _run(self) -> NodeResult:
        task, drained = self._task, None
        self._claim.announce_phase()
        try:
            if task.need:
                drained = Drainer(self._claim, task.options.drain).drain()
            if not task.hold:
                self._apply_and_verify()
        except BackOff as back_off:
            self._give_back(back_off.result.reason or "it has to be decided on afresh")
            return back_off.result
        except DrainFailure as failure:
            return self._fail_drain(shortened(str(failure), LONGEST_CAUSE))
        except NodeFailure as failure:
            return self._fail(failure)
        result = task.done(drained)
        self._store.forget(self._is_disproved)
        self._claim.end(self._remaining, result.reason)
        self._claim.context.outcome.diff += task.changes(drained)
        return result

    def _apply_and_verify(self) -> None:
        if self._task.need:
            self._deadline = time.monotonic() + self._timeout
            self._claim.advance(Phase.APPLYING)
            self._work.apply(self)
            self._claim.advance(Phase.VERIFYING)
        verified = self.wait(self._unverified)
        if self._task.need:
            self._work.conclude(self, verified)

    def _remaining(self, record: Record) -> Record | None:
        return replace(record, phase=Phase.HELD).holding([self._task.hold]) if self._task.hold else record.finished()

    def _unverified(self, node: GpuNode) -> str | None:
        diagnosis = self._diagnose(node)
        earlier = None if self._task.need else self._task.record
        if earlier and not only_needs_verifying(node, diagnosis, self._work, earlier):
            raise BackOff(OK)  # to be decided on afresh
        if diagnosis and diagnosis.outlook.is_permanent:
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        lacks = self._work.missing(node, diagnosis) if self._task.need else None
        return lacks or (str(diagnosis) if diagnosis else None)

    def _is_disproved(self, failure: Failure) -> bool:
        task, record = self._task, self._claim.record
        retried = task.options.retry_failed and failure.goal == task.goal and failure.run != record.run
        is_outdone = failure.drains > 0 if task.hold else failure.work in (record.work, "")
        return retried or (failure.node == self._claim.name and is_outdone)

    def _give_back(self, why: str) -> None:
        """Before anything is applied, leave the node as we found it: in service, or with an earlier run's record."""
        if self._claim.record.phase is Phase.DRAINING or self._task.need is None:
            self._claim.end(self._task.given_back, f"given back: {why}")

    def _fail_drain(self, cause: str) -> NodeResult:
        self._remember(cause, drains=1 + (self._task.setback.drains if self._task.setback else 0))
        self._give_back(cause)
        stays = "it stays cordoned, as it was" if self._task.node.cordoned else "our cordon is lifted"
        return NodeResult.of(
            Status.FAILED,
            Code.DRAIN_FAILED,
            f"{self._task.goal} failed ({cause}); nothing else was changed, and {stays}",
        )

    def _fail(self, failure: NodeFailure) -> NodeResult:
        cause = shortened(str(failure), LONGEST_CAUSE)
        self._remember(cause)
        if paused := left_paused(self.look().node):
            self.patch_node({"metadata": {"labels": paused}})
        self._claim.advance(Phase.FAILED, cause)
        return NodeResult.of(
            Status.FAILED, Code.ACTION_FAILED, f"{self._task.goal} failed ({cause}); it stays cordoned", failure.finding
        )

    def _remember(self, cause: str, drains: int = 0) -> None:
        record, now = self._claim.record, format_timestamp(self.client.now())
        work = self._work.name if self._task.need else record.work
        self._store.remember(Failure(self._task.goal, self._claim.name, record.run, now, cause, work, drains))
