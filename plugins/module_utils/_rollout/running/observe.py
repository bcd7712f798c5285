"""Building views of nodes, from watches or from fresh reads."""

from __future__ import annotations

from dataclasses import replace

from ..._gpu.fleet import GpuNode
from ..interfaces import Clock, Cluster
from ..model import NodeView
from ..stored.state import SharedState


class Observer:
    """Builds views. A cached view only says when to look; every write and every failure rests on a fresh view."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        self._state, self._read_at = SharedState(), -float("inf")

    def state(self, max_age: float = 0) -> SharedState:
        """Return the shared state. It is polled, because an account may not watch what it is made of."""
        if self._clock.monotonic() - self._read_at >= max_age:
            self._state, self._read_at = self._cluster.read_state(), self._clock.monotonic()
        return self._state

    def view_of(self, node: GpuNode, state: SharedState) -> NodeView:
        return NodeView(node, self._cluster.diagnose(node), state)

    def fresh(self, name: str) -> NodeView | None:
        """Read the node, and then the state: a run's lease is older than its records, so no live run seems dead."""
        node = self._cluster.read_node(name)
        return self.view_of(node, self.state()) if node else None

    def fresh_with_occupants(self, name: str) -> NodeView | None:
        if (found := self._cluster.read_occupied_node(name)) is None:
            return None
        return replace(self.view_of(found[0], self.state()), occupants=found[1])

    def with_heartbeats(self, node: NodeView) -> NodeView:
        return replace(node, heartbeats=self._cluster.heartbeats(node.name))
