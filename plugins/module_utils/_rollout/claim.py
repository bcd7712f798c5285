"""A node that this run holds. Every write is a compare-and-swap that first checks that it is still ours."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Callable

from .._cluster.context import ANNOUNCE_EVERY, Context
from .._cluster.live import LiveFleet
from .._cluster.snapshot import read_gpu_node
from .._common.times import format_timestamp
from .._gpu.fleet import GpuNode
from .._kube.objects import Json, Node
from .._kube.resources import NODES
from .record import Phase, Record, readable_record

CATCH_UP = 10


class Lost(Exception):
    """The node is gone, or no longer ours."""


class Claim:
    def __init__(self, context: Context, live: LiveFleet, node: Node, record: Record) -> None:
        self.context, self.live, self.record, self.name = context, live, record, node.name
        self._node = node
        self._announced = time.monotonic()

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
        self._require_ours(node.node if node else None)
        assert node is not None
        return node

    def glance(self) -> GpuNode:
        """The node as the watch has it, which costs no request."""
        node = self.live.gpu_node(self.name)
        return node if node and self._is_ours(node.node) else self.look()

    def patch(self, patch: Json) -> None:
        self._write(lambda node: patch if self._is_ours(node) else None)

    def hold_cordon(self, node: Node) -> None:
        """NVIDIA's driver manager lifts any cordon, whoever set it."""
        if not node.cordoned:
            self._node = node
            self._write(lambda now: self.record.as_patch() if self._is_ours(now) and not now.cordoned else None)

    def advance(self, phase: Phase, cause: str = "") -> None:
        since = format_timestamp(self.context.client.now())
        self.record = replace(self.record, phase=phase, since=since, applied=True, cause=cause)
        self.patch(self.record.as_patch())
        self.announce(phase.value)

    def release(self, to: Record | None = None) -> None:
        patch = to.as_patch() if to else self.record.release_patch()
        self._write(lambda node: patch if self._is_ours(node) else None, stays_ours=False)

    def announce(self, text: str) -> None:
        self._announced = time.monotonic()
        self.context.progress(f"{self.name}: {text}")

    def announce_wait(self, awaited: str) -> None:
        if time.monotonic() - self._announced > ANNOUNCE_EVERY:
            self.announce(f"{self.record.phase.value}, waiting: {awaited}")

    def _write(self, change: Callable[[Node], Json | None], stays_ours: bool = True) -> None:
        written = self.context.client.update(NODES, self._node, change)
        if stays_ours or written is None:
            self._require_ours(written)
        assert written is not None
        self._node = written

        def is_visible() -> bool:
            seen = self.live.gpu_node(self.name)
            return seen is None or readable_record(seen.node) == readable_record(written)

        # Whoever reads the watch next must not find the node as it was before.
        self.live.wait(is_visible, CATCH_UP, pause=0)

    def _require_ours(self, node: Node | None) -> None:
        if node is None or node.uid != self._node.uid:
            raise Lost("the node was deleted")
        if not self._is_ours(node):
            raise Lost("another run or a person took the node over")

    def _is_ours(self, node: Node) -> bool:
        record = readable_record(node)
        return record is not None and record.run == self.record.run
