"""Reading the pods of all namespaces by the cheapest lists that cover what is asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .._gpu.fleet import Fleet
from .._kube.api.client import CONCURRENCY, Client, Scope, on_node
from .._kube.api.resources import PODS
from .._kube.pods import Pod

UNFINISHED = Scope(fields="status.phase!=Succeeded,status.phase!=Failed")


class Workloads:
    """Lists pods by node or by namespace, and makes each list once. An instance serves one plan or one fresh read.

    The operator's pods, which are most of a GPU node's, are taken from `snapshot` if that is given.
    """

    def __init__(self, client: Client, fleet_size: int, snapshot: Fleet | None = None) -> None:
        self._client, self._fleet_size = client, fleet_size
        self._known_namespace = snapshot.operator_namespace if snapshot else None
        self._known = snapshot.pods if snapshot else {}
        self._lists: dict[Scope, Sequence[Pod]] = {}
        self._all_by_node: Mapping[str, Sequence[Pod]] | None = None

    def on_nodes(self, names: Collection[str]) -> dict[str, Sequence[Pod]]:
        """Return the pods on each node: by one paged list for a large part of the fleet, or else node by node."""
        if self._all_by_node is None and len(names) <= max(CONCURRENCY, self._fleet_size / 4):
            return dict(zip(names, self._each(map(on_node, names))))
        everywhere = self._everywhere()
        return {name: everywhere.get(name, ()) for name in names}

    def on_one_node(self, name: str) -> Sequence[Pod]:
        """Return a node's pods, for a caller that asks node by node. After a few such lists, one list serves all."""
        if len(self._lists) >= CONCURRENCY and on_node(name) not in self._lists:
            self._everywhere()
        return self.on_nodes([name])[name]

    def in_namespaces(self, namespaces: Collection[str]) -> list[Pod]:
        """Return the unfinished pods of these namespaces, including those that have no node."""
        if self._all_by_node is None and len(namespaces) <= CONCURRENCY:
            lists = self._each(replace(UNFINISHED, namespace=namespace) for namespace in sorted(namespaces))
            return [pod for pods in lists for pod in pods]
        return _in_order(pod for pods in self._everywhere().values() for pod in pods if pod.namespace in namespaces)

    def _everywhere(self) -> Mapping[str, Sequence[Pod]]:
        if self._all_by_node is None:
            others = f",metadata.namespace!={self._known_namespace}" if self._known_namespace else ""
            known = (pod for pods in self._known.values() for pod in pods if not pod.finished)
            by_node = defaultdict(list)
            for pod in _in_order((*known, *self._client.list(PODS, Scope(fields=UNFINISHED.fields + others)))):
                by_node[pod.node].append(pod)
            self._all_by_node = dict(by_node)
        return self._all_by_node

    def _each(self, scopes: Iterable[Scope]) -> list[Sequence[Pod]]:
        wanted = list(scopes)
        unread = [scope for scope in wanted if scope not in self._lists]
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            self._lists.update(zip(unread, pool.map(lambda scope: self._client.list(PODS, scope), unread)))
        return [self._lists[scope] for scope in wanted]


def _in_order(pods: Iterable[Pod]) -> list[Pod]:
    """Order pods as a list does, since a job is named after its first pod."""
    return sorted(pods, key=lambda pod: pod.key)
