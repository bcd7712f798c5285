"""A fleet that follows the cluster, for operations that wait on it."""

from __future__ import annotations

from typing import Any

from .._gpu.fleet import Fleet, GpuNode, Operator, active_policy
from .._gpu.operands import DRIVER_SELECTOR
from .._kube.client import EVERYTHING, Client, Scope
from .._kube.mirror import Changes, Mirror
from .._kube.resources import CONFIG_MAPS, DAEMONSETS, NODES, PODS, REVISIONS
from .snapshot import CLUSTER_POLICIES


class LiveFleet:
    """Use as a context manager."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self.changed = changed = Changes()
        self.wait = changed.until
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
