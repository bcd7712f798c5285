"""The node as `Work.perform` sees it. This runs on the action's own thread, beside the loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Callable

from ..._common.times import format_duration
from ..._gpu.fleet import GpuNode
from ..._kube.api.errors import ApiError
from ..._kube.objects import Json, Node
from ..._kube.pods import Pod
from ..interfaces import Clock, Cluster, NodeChange
from ..stored.record import ANNOTATION, readable_record
from ..work import ActionFailed
from .reboot import reboot_launch, why_no_reboot
from .visit import Visit


class NodeLost(Exception):
    """The node is gone, or this run no longer has it."""


class OwnNode:
    """Implements ClaimedNode. Every write is a compare-and-swap that first checks that the record is still ours."""

    def __init__(self, cluster: Cluster, clock: Clock, visit: Visit, node: GpuNode, run: str) -> None:
        self._cluster, self._clock, self._visit, self._node, self._run = cluster, clock, visit, node.node, run
        self.at_start = node
        self.awaited = ""  # for the loop to report

    def read(self) -> GpuNode:
        node = self._cluster.read_node(self._node.name)
        if node is None or not self._is_ours(node.node):
            raise NodeLost
        self._node = node.node
        return node

    def read_pods(self) -> Sequence[Pod]:
        return self._cluster.read_occupants([self._node.name])[self._node.name].pods

    def patch(self, patch: Json) -> None:
        self._write(lambda now: patch if self._is_ours(now) else None)

    def _write(self, change: NodeChange) -> None:
        written = self._cluster.update_node(self._node, change)
        if written is None or not self._is_ours(written):
            raise NodeLost
        self._node = written

    def delete(self, pod: Pod) -> None:
        self._cluster.delete(pod)

    def reboot(self, image: str, boot_id: str) -> None:
        """Store the boot ID in the record, and then reboot, so that any later run can tell whether that happened."""

        def ordered(now: Node) -> Json | None:
            record = readable_record(now) if self._is_ours(now) else None
            noted = {ANNOTATION: replace(record, boot_id=boot_id).as_text()} if record else None
            return {"metadata": {"annotations": noted}} if noted else None

        self._write(ordered)
        if self._node.boot_id != boot_id:
            return
        try:
            pod = self._cluster.launch(reboot_launch(self._node, image, self.time_left()))
        except ApiError as error:
            raise ActionFailed(str(error).rstrip(".")) from None
        try:
            self.wait(lambda now: None if now.node.boot_id != boot_id else self._reboot_awaited(now, pod))
        finally:
            self._cluster.delete(pod)

    def _reboot_awaited(self, node: GpuNode, launched: Pod) -> str:
        if not node.node.ready:
            return "it is down, and has not come back with a new boot ID"
        for pod in self._cluster.cached_occupants(node.name).launched:
            if pod.uid == launched.uid and (failure := why_no_reboot(pod, node.now, self._cluster.read_log)):
                raise ActionFailed(failure)
        return f"{launched.key} has not rebooted it"

    def time_left(self) -> float:
        return self._visit.deadline - self._clock.monotonic()

    def wait(self, missing: Callable[[GpuNode], str | None]) -> GpuNode:
        """Wait on the cache, which only says when to look. A fresh read ends the wait, with success or with failure."""
        judged: object = None
        while self.time_left() > 0:
            cached = self._cluster.cached_node(self._node.name)
            earlier, judged = judged, fingerprint_of(cached, self._clock)
            if judged != earlier and not self._still_lacks(cached, missing) and not missing(node := self.read()):
                return node
            self._cluster.wait()
        if lacks := missing(node := self.read()):
            diagnosis = self._cluster.diagnose(node)
            cause = f"gave up after {format_duration(self._visit.limit)}: {lacks}"
            raise ActionFailed(cause, diagnosis.finding if diagnosis else None)
        return node

    def _still_lacks(self, cached: GpuNode | None, missing: Callable[[GpuNode], str | None]) -> bool:
        self.awaited = ""
        if cached and self._is_ours(cached.node):
            with suppress(ActionFailed):
                self.awaited = missing(cached) or ""
        return bool(self.awaited)

    def _is_ours(self, node: Node) -> bool:
        record = readable_record(node)
        return node.uid == self._visit.plan.uid and record is not None and record.run == self._run


def fingerprint_of(node: GpuNode | None, clock: Clock) -> object:
    """Return a value that changes with the node's objects and with each second.

    Every change in the fleet ends a wait, but the node needs judging again only if this value has changed.
    """
    return int(clock.monotonic()), node and (node.node.versions, [pod.version for pod in node.pods])
