"""A fleet that follows the cluster, for operations that wait on it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from .._gpu.fleet import Fleet, GpuNode
from .._gpu.operands import DRIVER_SELECTOR
from .._gpu.operator import Operator, active_policy, uses_driver_objects
from .._kube.api.client import EVERYTHING, Client, Scope
from .._kube.api.errors import unless_forbidden
from .._kube.api.mirror import Changes, Mirror
from .._kube.api.resources import CONFIG_MAPS, DAEMONSETS, NODES, PODS, REVISIONS, Resource, T
from .._kube.objects import Document, Node
from .._kube.pods import Pod
from .dra import GPU_SLICES
from .snapshot import CLUSTER_POLICIES, GPU_CLUSTERS, NVIDIA_DRIVERS


class LiveFleet:
    """Watches the nodes, their slices under DRA, and any operator's objects. A context manager."""

    def __init__(self, client: Client, first: Fleet) -> None:
        """`first` says what to watch, and supplies the DaemonSets outside the operator's namespace."""
        self._client, self._open = client, ExitStack()
        self._namespace = namespace = first.operator_namespace
        self._elsewhere = [daemonset for daemonset in first.daemonsets if daemonset.namespace != namespace]
        self._first = replace(first, planned_repairs=frozenset(), pool_members=frozenset())
        self.changed = Changes()
        self.wait = self.changed.until
        self._operator: Operator | None = None
        self._operators_editions: list[int] = []
        self._nodes = self._follow(NODES, EVERYTHING)
        self._slices = first.slices and self._follow(first.slices, GPU_SLICES, group_by=lambda each: each.node)
        if namespace:
            self._pods = self._follow(PODS, Scope(namespace), group_by=lambda pod: pod.node)
            self._policies = self._follow(CLUSTER_POLICIES, EVERYTHING)
            self._drivers = None
            if not self._policies.all():
                self._policies = self._follow_if_allowed(GPU_CLUSTERS) or self._policies
            if any(map(uses_driver_objects, self._policies.all())):
                self._drivers = self._follow_if_allowed(NVIDIA_DRIVERS)
            self._daemonsets = self._follow(DAEMONSETS, Scope(namespace))
            self._revisions = self._follow(REVISIONS, Scope(namespace, DRIVER_SELECTOR))
            self._config_maps = self._follow(CONFIG_MAPS, Scope(namespace))

    def __enter__(self) -> LiveFleet:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.close()

    def operator(self) -> Operator | None:
        """Return the operator. It is rebuilt only after a change, since it holds a ConfigMap for each MIG node."""
        if not self._namespace:
            return None
        with self.changed:
            mirrors = (self._policies, self._drivers, self._daemonsets, self._revisions, self._config_maps)
            editions = [mirror.edition for mirror in mirrors if mirror]
            if editions != self._operators_editions:
                self._operator, self._operators_editions = self._observe_operator(), editions
            return self._operator

    def _observe_operator(self) -> Operator | None:
        if not (policy := active_policy(self._policies.all())):
            return None
        drivers: Sequence[Document] | None = ()
        if self._drivers:
            drivers = self._drivers.all()
        elif uses_driver_objects(policy):
            drivers = None  # this identity may not read them
        files = self._config_maps.all()
        operator = Operator.observed(policy, self._daemonsets.all(), self._revisions.all(), files, drivers)
        lacked_drivers = self._first.operator is not None and self._first.operator.lacks_drivers
        return replace(operator, lacks_drivers=lacked_drivers and not drivers)

    def nodes(self) -> Sequence[Node]:
        return list(map(self.completed, self._nodes.all()))

    def completed(self, node: Node) -> Node:
        """Return a node that was read or written, with the slices that the watch has delivered for it."""
        return self._first.completed(node, self._slices.group(node.name) if self._slices else ())

    def await_node(self, written: Node, seconds: float) -> bool:
        """Wait until the watch has delivered a node that we wrote, and so every change to any node before it."""
        return bool(self.wait(lambda: self._nodes.has_delivered(written), seconds, pause=0))

    def list_nodes_again(self) -> None:
        """Replace a watch of the nodes that has fallen behind."""
        behind, self._nodes = self._nodes, self._follow(NODES, EVERYTHING)
        behind.close()

    def gpu_node(self, name: str) -> GpuNode | None:
        with self.changed:
            for node in map(self.completed, self._nodes.group(name)):
                return self._first.node_from(node, self._pods_on(name), self.operator(), self._client.now())
            return None

    def fleet(self) -> Fleet:
        with self.changed:
            nodes, operator = {node.name: node for node in self.nodes()}, self.operator()
            pods = {name: self._pods_on(name) for name in nodes}
            daemonsets, now = [*(operator.daemonsets if operator else ()), *self._elsewhere], self._client.now()
            return replace(self._first, nodes=nodes, now=now, daemonsets=daemonsets, operator=operator, pods=pods)

    def _pods_on(self, name: str) -> Sequence[Pod]:
        return self._pods.group(name) if self._namespace else ()

    def _follow(self, resource: Resource[T], scope: Scope, **grouping: Any) -> Mirror[T]:
        return self._open.enter_context(closing(Mirror(self._client, resource, scope, self.changed, **grouping)))

    def _follow_if_allowed(self, resource: Resource[T]) -> Mirror[T] | None:
        """Return None after a 403: an account that an earlier release made may not watch the newer kinds."""
        with unless_forbidden():
            return self._follow(resource, EVERYTHING)
        return None
