"""A node that this run has taken. Every write is a compare-and-swap that first checks that it is still ours."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from .._cluster.context import Context
from .._cluster.live import LiveFleet
from .._cluster.snapshot import read_gpu_node
from .._common.times import format_timestamp
from .._gpu.fleet import GpuNode
from .._kube.objects import Json, Node
from .._kube.resources import NODES
from .journal import Journal
from .record import Phase, Record, readable_record

CATCH_UP = 10
DELETED = "the node was deleted"


class Lost(Exception):
    """The node is gone, or no longer ours."""


class Claim:
    """A person may add a hold at any moment, so each new record is made from the one that is on the node."""

    def __init__(self, context: Context, live: LiveFleet, journal: Journal, node: Node, record: Record) -> None:
        self.context, self.live, self.record, self.name = context, live, record, node.name
        self._journal, self._node = journal, node

    def take(self) -> bool:
        """Cordon and record in one patch, unless the node's record or cordon has changed since we decided."""
        seen = (readable_record(self._node), self._node.cordoned)
        try:
            self._write(lambda node: self.record.as_patch() if (readable_record(node), node.cordoned) == seen else None)
        except Lost:
            return False
        return True

    def look(self) -> GpuNode:
        """The node as the API server has it now."""
        node = read_gpu_node(self.context.client, self.name, self.live.operator())
        if node is None:
            raise Lost(DELETED)
        self._require_ours(node.node)
        return node

    def glance(self) -> GpuNode:
        """The node as the watch has it, which costs no request."""
        node = self.live.gpu_node(self.name)
        return node if node and self._own_record(node.node) else self.look()

    def patch(self, patch: Json) -> None:
        self._rewrite(lambda own: patch)

    def keep_cordon(self, node: Node) -> None:
        """NVIDIA's driver manager lifts any cordon, whoever set it."""
        if not node.cordoned:
            self._node = node
            self._rewrite(Record.as_patch)

    def advance(self, phase: Phase, cause: str = "") -> None:
        since = format_timestamp(self.context.client.now())
        self.record = replace(self.record, phase=phase, since=since, applied=True, cause=cause)
        self._rewrite(lambda own: replace(self.record, holds=own.holds).as_patch())
        self.announce_phase()

    def end(self, remaining: Callable[[Record], Record | None], why: str) -> None:
        """Replace our record with what remains of it. With nothing, the node is back as we found it."""
        self._rewrite(lambda own: own.patch_to(remaining(own)), stays_ours=False)
        self._journal.event(self._node, readable_record(self._node), why)

    def announce_phase(self) -> None:
        text = f"{self.record.phase.value} for {self.record.goal}"
        self._journal.say(self.name, text)
        self._journal.event(self._node, self.record, f"{text}: {self.record.cause}" if self.record.cause else text)

    def announce_wait(self, awaited: str) -> None:
        self._journal.waiting(self.name, self.record.phase.value, awaited)

    def _rewrite(self, change: Callable[[Record], Json], stays_ours: bool = True) -> None:
        self._write(lambda node: change(own) if (own := self._own_record(node)) else None, stays_ours)

    def _write(self, change: Callable[[Node], Json | None], stays_ours: bool = True) -> None:
        written = self.context.client.update(NODES, self._node, change)
        if written is None:
            raise Lost(DELETED)
        if stays_ours:
            self._require_ours(written)
        self._node = written

        def is_visible() -> bool:
            seen = self.live.gpu_node(self.name)
            return seen is None or readable_record(seen.node) == readable_record(written)

        # Whoever reads the watch next must not find the node as it was before.
        self.live.wait(is_visible, CATCH_UP, pause=0)

    def _require_ours(self, node: Node) -> None:
        if node.uid != self._node.uid:
            raise Lost(DELETED)
        if not self._own_record(node):
            raise Lost("another run or a person took the node over")

    def _own_record(self, node: Node) -> Record | None:
        record = readable_record(node)
        return record if record and record.run == self.record.run else None
