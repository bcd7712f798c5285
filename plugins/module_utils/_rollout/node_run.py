"""One claimed node, from its drain to its release."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Callable

from .._common.errors import FleetError
from .._common.outcome import OK, NodeResult, Status
from .._common.text import shortened
from .._common.times import format_duration, format_timestamp
from .._gpu.deadlocks import stuck_pods, why_not_forced
from .._gpu.fleet import GpuNode
from .._kube.objects import Json
from .._kube.resources import PODS
from .claim import Claim, Lost
from .eviction import BackOff, Drainer
from .record import Phase
from .state import Failure, StateStore
from .triage import Task, only_needs_verifying
from .work import NodeFailure, Work

ADOPTED_TIMEOUT = 1800  # for an interrupted run's node, whose own limit is not recorded


class NodeRun:
    """Also the `Hands` that the work applies itself with."""

    def __init__(self, claim: Claim, work: Work, task: Task) -> None:
        self.client = claim.context.client
        self._claim, self._work, self._task = claim, work, task
        self._diagnose = claim.context.evidence.diagnose
        self._store = StateStore(self.client)
        self._timeout = task.options.node_timeout or (task.need.timeout if task.need else ADOPTED_TIMEOUT)
        self._deadline = time.monotonic() + self._timeout

    def run(self) -> NodeResult:
        try:
            return self._run()
        except Lost as lost:
            return NodeResult(Status.SKIPPED, str(lost))
        except FleetError:
            with suppress(FleetError, Lost):
                self._give_back()
            raise

    def look(self) -> GpuNode:
        return self._claim.look()

    def patch_node(self, patch: Json) -> None:
        self._claim.patch(patch)

    def wait(self, missing: Callable[[GpuNode], str | None]) -> None:
        """The watch says when to look; only a fresh read may end the wait, with success or with failure."""

        def still_missing(node: GpuNode) -> str | None:
            self._claim.hold_cordon(node.node)
            for pod in stuck_pods(node):
                if not why_not_forced(pod):
                    self.client.delete(PODS, pod, force=True)
            return missing(node)

        def is_done() -> bool:
            with suppress(NodeFailure, BackOff):
                if lacks := still_missing(self._claim.glance()):
                    self._claim.announce_wait(lacks)
                    return False
            return not still_missing(self.look())

        if not self._claim.live.wait(is_done, self._deadline - time.monotonic()):
            node = self.look()
            if lacks := missing(node):
                diagnosis = self._diagnose(node)
                finding = diagnosis.finding if diagnosis else None
                raise NodeFailure(f"gave up after {format_duration(self._timeout)}: {lacks}", finding)

    def _run(self) -> NodeResult:
        drainer = Drainer(self._claim, self._task.options.drain)
        try:
            if self._task.need:
                drainer.drain()
                self._deadline = time.monotonic() + self._timeout
                self._claim.advance(Phase.APPLYING)
                self._work.apply(self)
                self._claim.advance(Phase.VERIFYING)
            self.wait(self._unverified)
        except BackOff as back_off:
            self._give_back()
            return back_off.result
        except NodeFailure as failure:
            return self._fail(failure)
        self._store.forget(self._is_disproved)
        self._claim.release()
        return self._task.done(drainer.evicted.values())

    def _unverified(self, node: GpuNode) -> str | None:
        diagnosis = self._diagnose(node)
        earlier = None if self._task.need else self._task.record
        if earlier and not only_needs_verifying(node, diagnosis, self._work, earlier):
            raise BackOff(OK)  # to be decided on afresh
        if diagnosis and diagnosis.outlook.is_hopeless:
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        lacks = self._work.missing(node, diagnosis) if self._task.need else None
        return lacks or (str(diagnosis) if diagnosis else None)

    def _is_disproved(self, failure: Failure) -> bool:
        record = self._claim.record
        retried = self._task.options.retry_failed and failure.goal == record.goal and failure.run != record.run
        return retried or failure.node == self._claim.name

    def _give_back(self) -> None:
        """Before anything is applied, leave the node as we found it: in service, or with an earlier run's record."""
        if self._claim.record.phase is Phase.DRAINING or self._task.need is None:
            self._claim.release(self._task.record)

    def _fail(self, failure: NodeFailure) -> NodeResult:
        record, cause = self._claim.record, shortened(str(failure), 500)
        self._store.remember(
            Failure(record.goal, self._claim.name, record.run, format_timestamp(self.client.now()), cause)
        )
        if record.applied:
            self._claim.advance(Phase.FAILED, cause)
        else:
            self._give_back()
        state = "it stays cordoned" if record.applied else "nothing else was changed, and our cordon is lifted"
        return NodeResult(Status.FAILED, f"{record.goal} failed ({cause}); {state}", failure.finding)
