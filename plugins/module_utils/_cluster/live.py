"""A fleet that follows the cluster, for operations that wait on it."""

from __future__ import annotations

import time
from typing import Any, Callable, TypeVar

from .._gpu.fleet import Fleet, GpuNode, Operator, active_policy
from .._gpu.operands import DRIVER_SELECTOR
from .._kube.client import EVERYTHING, Client, Scope
from .._kube.mirror import Changes, Mirror
from .._kube.resources import CONFIG_MAPS, DAEMONSETS, NODES, PODS, REVISIONS
from .snapshot import CLUSTER_POLICIES

R = TypeVar("R")
LOOK_AT_LEAST_EVERY = 1.0  # some conditions depend on the time alone


class LiveFleet:
    """Use as a context manager."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self.changed = changed = Changes()
        own = Scope(namespace)
        self._nodes = Mirror(client, NODES, EVERYTHING, changed)
        self._pods = Mirror(client, PODS, own, changed, group_by=lambda pod: pod.node)
        self._policies = Mirror(client, CLUSTER_POLICIES, EVERYTHING, changed)
        self._daemonsets = Mirror(client, DAEMONSETS, own, changed)
        self._revisions = Mirror(client, REVISIONS, Scope(namespace, DRIVER_SELECTOR), changed)
        self._config_maps = Mirror(client, CONFIG_MAPS, own, changed)

    def __enter__(self) -> LiveFleet:
        return self

    def __exit__(self, *exception: Any) -> None:
        for mirror in (self._nodes, self._pods, self._policies, self._daemonsets, self._revisions, self._config_maps):
            mirror.close()

    def operator(self) -> Operator | None:
        policy = active_policy(self._policies.all())
        parts = self._daemonsets.all(), self._revisions.all(), self._config_maps.all()
        return Operator.observed(policy, *parts) if policy else None

    def gpu_node(self, name: str) -> GpuNode | None:
        with self.changed:
            found = self._nodes.group(name)
            return GpuNode(found[0], self._pods.group(name), self.operator(), self._client.now()) if found else None

    def fleet(self) -> Fleet:
        with self.changed:
            nodes = {node.name: node for node in self._nodes.all()}
            pods = {name: self._pods.group(name) for name in nodes}
            return Fleet(nodes, self._client.now(), self._daemonsets.all(), self.operator(), pods)

    def wait(self, condition: Callable[[], R | None], seconds: float, pause: float = 0.05) -> R | None:
        """The condition's first true value, or None at the deadline. `pause` lets a burst of changes pass."""
        deadline = time.monotonic() + seconds
        while True:
            seen = self.changed.count
            result = condition()
            left = deadline - time.monotonic()
            if result or left <= 0:
                return result or None
            time.sleep(min(pause, left))
            self.changed.wait_beyond(seen, min(left, LOOK_AT_LEAST_EVERY))
