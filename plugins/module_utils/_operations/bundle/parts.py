"""The files of a support bundle, each with the one request that reads it, the most useful first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from typing import Any

from ..._cluster.dra import GPU_SLICES
from ..._cluster.reader import NO_LOG
from ..._cluster.snapshot import CLUSTER_POLICIES, GPU_CLUSTERS, NVIDIA_DRIVERS
from ..._common.errors import FleetError
from ..._common.stored import NAMESPACE
from ..._gpu.fleet import Fleet
from ..._gpu.operands import Operand, is_essential, is_operator_pod, operand_of
from ..._gpu.values.chart.policy import WITH_CONFIG_MAP
from ..._kube.api import events
from ..._kube.api.client import BYTES_PER_LINE, EVERYTHING, Client, Scope, on_node
from ..._kube.api.errors import ApiError
from ..._kube.api.resources import CONFIG_MAPS, DAEMONSETS, EVENTS, LEASES, NAMESPACES, NODES, PODS, Resource
from ..._kube.helm.tree import lookup
from ..._kube.objects import Json
from ..._kube.pods import Container, Pod, parse_pod
from ..._rollout.stored.ledger import LEDGER
from .archive import member_name
from .redaction import trimmed

MOST_OBJECTS = 200  # in one file
MOST_DAEMONSETS = 50
LOG_LINES = 2000
EVENT_FIELDS = ("lastTimestamp", "eventTime", "count", "type", "reason", "involvedObject", "message", "source")


@dataclass(frozen=True)
class Content:
    data: Any  # objects, or the text of a log; a file with none is not written
    gap: str = ""  # why it is incomplete or missing


@dataclass(frozen=True)
class Part:
    """One file: its name in the archive, and the call that reads its content."""

    name: str
    read: Callable[[], Content]


class Parts:
    """Lists the files for these nodes. Nothing is requested until a part is read."""

    def __init__(self, client: Client, fleet: Fleet, nodes: Sequence[str]) -> None:
        self._client, self._fleet, self._nodes = client, fleet, nodes
        self._stack = {daemonset.key: daemonset for daemonset in fleet.daemonsets if is_essential(daemonset)}
        own = filter(None, [fleet.operator_namespace])
        self._namespaces = sorted({*own, *(daemonset.namespace for daemonset in self._stack.values())})
        self._silent: dict[str, str] = {}  # why a node's kubelet is not asked again

    def objects(self) -> Iterator[Part]:
        """Yield the files that hold the operator's settings, our records, the nodes and the GPU stack's objects."""
        for kind in (CLUSTER_POLICIES, NVIDIA_DRIVERS, GPU_CLUSTERS):
            yield Part(f"operator/{kind.plural}.yaml", partial(self._list, kind, EVERYTHING))
        yield Part("records/ledger.yaml", partial(self._get, CONFIG_MAPS, LEDGER, NAMESPACE))
        yield Part("records/namespace.yaml", partial(self._get, NAMESPACES, NAMESPACE))
        yield Part("records/leases.yaml", partial(self._list, LEASES, Scope(NAMESPACE)))
        yield from chain.from_iterable(map(self._of_node, self._nodes))
        if operator := self._fleet.operator:
            scope = Scope(operator.namespace, "app=gpu-operator")
            yield Part("operator/pods.yaml", partial(self._pods, scope, lambda pod: is_operator_pod(pod.labels)))
            names = (lookup(operator.spec, f"{config}.name") for config in WITH_CONFIG_MAP)
            configs = {name: dict(operator.config_maps[name].data) for name in names if name in operator.config_maps}
            yield Part("operator/configs.yaml", partial(Content, configs))
        for position, daemonset in enumerate(self._stack.values()):
            read = partial(self._get, DAEMONSETS, daemonset.name, daemonset.namespace)
            skip = partial(Content, None, f"left out, because a bundle holds {MOST_DAEMONSETS} DaemonSets at most")
            name = member_name("daemonsets", daemonset.namespace, f"{daemonset.name}.yaml")
            yield Part(name, read if position < MOST_DAEMONSETS else skip)

    def evidence(self, pods: Sequence[Pod]) -> tuple[list[Part], list[Part]]:
        """Return the Events and logs that most likely show the trouble, and then the others. Nodes take turns."""
        first = [
            Part(member_name("events", f"{name}.yaml"), partial(self._events, Scope(name, fields="type=Warning")))
            for name in self._namespaces
        ]
        urgent: dict[str, list[Part]] = {name: [] for name in self._nodes}
        others: dict[str, list[Part]] = {name: [] for name in self._nodes}
        for pod in sorted(pods, key=lambda pod: (pod.ready, operand_of(pod.labels) is not Operand.DRIVER)):
            is_key = is_operator_pod(pod.labels) or operand_of(pod.labels) in (Operand.DRIVER, Operand.PLUGIN)
            is_troubled = not (pod.ready or pod.phase == "Succeeded") or any(c.restarts for c in pod.containers)
            (urgent if is_key or is_troubled else others).setdefault(pod.node, []).extend(self._of_pod(pod))
        for name in self._nodes:
            scope = Scope(events.NAMESPACE, fields=f"involvedObject.kind=Node,involvedObject.name={name}")
            urgent[name].append(Part(member_name("nodes", name, "events.yaml"), partial(self._events, scope)))
        return first + _in_turns(urgent), _in_turns(others)

    def _of_node(self, name: str) -> Iterator[Part]:
        yield Part(member_name("nodes", name, "node.yaml"), partial(self._get, NODES, name))
        for namespace in self._namespaces:
            read = partial(self._pods, on_node(name, namespace), self._is_of_stack)
            yield Part(member_name("nodes", name, namespace, "pods.yaml"), read)
        if self._fleet.slices:
            read = partial(self._list, self._fleet.slices, Scope(fields=f"{GPU_SLICES.fields},spec.nodeName={name}"))
            yield Part(member_name("nodes", name, "resourceslices.yaml"), read)

    def _of_pod(self, pod: Pod) -> Iterator[Part]:
        folder = ("operator",) if is_operator_pod(pod.labels) else ("nodes", pod.node, pod.namespace)
        for container in sorted(pod.containers, key=lambda each: (each.ready, each.is_init)):
            for previous in _logs_of(container):
                name = member_name(*folder, pod.name, f"{container.name}{'.previous' if previous else ''}.log")
                yield Part(name, partial(self._log, pod, container.name, previous))
        scope = Scope(pod.namespace, fields=f"involvedObject.uid={pod.uid}")
        yield Part(member_name(*folder, pod.name, "events.yaml"), partial(self._events, scope))

    def _get(self, resource: Resource[Any], name: str, namespace: str = "") -> Content:
        found = self._client.get_raw(resource, name, namespace)
        return Content(found and trimmed(found))

    def _list(self, resource: Resource[Any], scope: Scope) -> Content:
        items, has_more = self._client.first_page(resource, scope, MOST_OBJECTS)
        return Content(
            list(map(trimmed, items)), f"only the first {MOST_OBJECTS} objects were read" if has_more else ""
        )

    def _pods(self, scope: Scope, is_wanted: Callable[[Pod], bool]) -> Content:
        """Return only the wanted pods of the scope, since users' pods may run in the same namespace."""
        found = self._list(PODS, scope)
        return Content([raw for raw in found.data if is_wanted(parse_pod(raw))], found.gap)

    def _is_of_stack(self, pod: Pod) -> bool:
        is_operand = pod.namespace == self._fleet.operator_namespace and operand_of(pod.labels) is not None
        return is_operand or pod.daemonset in self._stack

    def _events(self, scope: Scope) -> Content:
        """Return the Events that are not about users' objects, oldest first."""
        found = self._list(EVENTS, scope)
        ours = (raw for raw in found.data if "involvedObject" in scope.fields or self._is_about_stack(raw))
        short = [{key: raw[key] for key in EVENT_FIELDS if raw.get(key)} for raw in ours]
        return Content(sorted(short, key=lambda raw: raw.get("lastTimestamp") or raw.get("eventTime", "")), found.gap)

    def _is_about_stack(self, event: Json) -> bool:
        about = event.get("involvedObject", {})
        owners = ("gpu-operator", *(daemonset.name for daemonset in self._stack.values()))
        return str(about.get("name")).startswith(owners) or str(about.get("apiVersion")).startswith("nvidia.com/")

    def _log(self, pod: Pod, container: str, previous: bool) -> Content:
        """Return the end of a log. A kubelet that fails is not asked again, since each request could take long."""
        if pod.node in self._silent:
            return Content(None, self._silent[pod.node])
        try:
            text = self._client.log(pod, container, previous, timestamps=True, lines=LOG_LINES)
        except FleetError as error:
            if isinstance(error, ApiError) and error.status < 500:
                raise
            self._silent[pod.node] = f"not asked for, after another log of {pod.node} could not be read"
            raise
        if text.startswith(NO_LOG):
            return Content(None, "the kubelet no longer has this log")
        if len(text.encode()) >= LOG_LINES * BYTES_PER_LINE:
            return Content(text.rpartition("\n")[0], "its lines are long, so the newest are missing")
        return Content(text, f"only the last {LOG_LINES} lines were read" if text.count("\n") >= LOG_LINES else "")


def _logs_of(container: Container) -> list[bool]:
    """Return, for each log that the container has, whether it is that of its previous run."""
    has_run = container.restarts > 0 or bool(container.last_exit and container.state == "waiting")
    return [*([True] if has_run else []), *([False] if container.state in ("running", "terminated") else [])]


def _in_turns(by_node: dict[str, list[Part]]) -> list[Part]:
    return [part for turn in zip_longest(*by_node.values()) for part in turn if part]
