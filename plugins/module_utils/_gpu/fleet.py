"""A snapshot of a cluster's nodes and its GPU Operator. Every decision is computed from this snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Callable, TypeVar

from .._kube.api.resources import Resource
from .._kube.objects import DaemonSet, Node, ResourceSlice
from .._kube.pods import Pod
from .._kube.selectors import may_run_on
from . import labels
from .operands import Operand, is_of_own_driver_object, is_operator_owned, is_operator_pod, operand_of
from .operator import Operator
from .supply import dra
from .supply.declared import DeclaredGpus
from .supply.plugins import kind_of_daemonset
from .supply.resources import DEVICE_PLUGIN, DRA, gpu_resources

R = TypeVar("R")
NOTHING_DECLARED = DeclaredGpus()


@dataclass(frozen=True)
class GpuNode:
    """A node together with its operand pods and the operator, at the time `now`."""

    node: Node
    pods: Sequence[Pod]  # the node's pods in the operator's namespace
    operator: Operator | None
    now: float
    planned_repair: bool = False  # an earlier step of the plan will have repaired the node
    in_pool: bool = False
    plugins: Sequence[tuple[str, DaemonSet]] = ()  # as Fleet.plugins
    declared: DeclaredGpus = NOTHING_DECLARED

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def labels(self) -> dict[str, str]:
        return self.node.labels

    @property
    def resources(self) -> dict[str, int]:
        """Return what the node offers: its allocatable GPU resources, or else its DRA devices by device class."""
        return self.allocatable_gpus or dra.offered(self.node)

    @property
    def allocatable_gpus(self) -> dict[str, int]:
        return gpu_resources(self.node.allocatable, self.node)

    @property
    def declared_gpus(self) -> int | None:
        return self.declared.gpus_of(self.node)

    @property
    def has_gpu(self) -> bool:
        """Return whether the node has a GPU, or must be assumed to have one.

        A member of a pool counts as a GPU node until node feature discovery has labelled it, because a broken node may
        show no other sign of its GPUs.
        """
        return labels.has_gpu(self.node) or (self.in_pool and not labels.is_inspected(self.node))

    @property
    def is_upgraded_by_operator(self) -> bool:
        """Return whether the operator's upgrade controller upgrades this node's driver.

        An NVIDIADriver can have its own upgrade policy, which shows only in an annotation of the node.
        """
        if self.operator and self.operator.uses_driver_objects:
            return self.node.annotations.get(labels.UPGRADE_ENABLED) == "true"
        return self.operator is not None and self.operator.upgrades_drivers

    @property
    def has_ready_driver_pod(self) -> bool:
        return self.is_running(Operand.DRIVER)

    def is_running(self, operand: Operand) -> bool:
        """Return whether the node has a Ready pod of this operand."""
        pod = self.pod(operand)
        return pod is not None and pod.ready

    @property
    def has_own_driver_object(self) -> bool:
        """Return whether the node's driver comes from an NVIDIADriver other than the chart's default."""
        return self.driver_daemonset is not None and is_of_own_driver_object(self.driver_daemonset)

    def pod(self, operand: Operand) -> Pod | None:
        """Return the node's newest pod of this operand that is not terminating, or None."""
        return self._newest_pods.get(operand)

    @cached_property
    def _newest_pods(self) -> dict[Operand | None, Pod]:
        oldest_first = sorted(self.pods, key=lambda pod: pod.created)
        return {operand_of(pod.labels): pod for pod in oldest_first if not pod.terminating}

    def expects(self, operand: Operand) -> bool:
        """Return whether the operator should run this operand on the node."""
        if operand is Operand.VALIDATOR and self.operator and self.operator.uses_dra:
            is_deployed = self.labels.get(labels.DEPLOY + "dra-validator") == "true"
            return is_deployed and bool(self.operator.daemonsets_of(operand))
        if not self.operator or not self.operator.enables(operand):
            return False
        if operand is Operand.DRIVER and self.operator.uses_driver_objects:
            return self.driver_daemonset is not None
        return self.labels.get(labels.DEPLOY + operand.value) == "true"

    @cached_property
    def driver_daemonset(self) -> DaemonSet | None:
        candidates = self.operator.daemonsets_of(Operand.DRIVER) if self.operator else ()
        return next((daemonset for daemonset in candidates if may_run_on(daemonset.pod_spec, self.node)), None)


def once_per_node(function: Callable[[GpuNode], R]) -> Callable[[GpuNode], R]:
    """Keep a pure function's answer with the GpuNode, as `cached_property` would."""
    key = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def cached(node: GpuNode) -> R:
        answers: dict[str, R] = vars(node)
        if key not in answers:
            answers[key] = function(node)
        return answers[key]

    return cached


@dataclass(frozen=True)
class Fleet:
    """All nodes of a cluster, its DaemonSets and its GPU Operator, at the time `now`."""

    nodes: Mapping[str, Node]
    now: float
    daemonsets: Sequence[DaemonSet] = ()
    operator: Operator | None = None
    pods: Mapping[str, Sequence[Pod]] = field(default_factory=dict)  # in the operator's namespace, by node name
    planned_repairs: frozenset[str] = frozenset()
    pool_members: frozenset[str] = frozenset()
    declared: DeclaredGpus = NOTHING_DECLARED
    slices: Resource[ResourceSlice] | None = None  # where its nodes' slices are read, if DRA is in use and we may
    may_list_slices: bool = True

    @cached_property
    def plugins(self) -> list[tuple[str, DaemonSet]]:
        """Return the DaemonSets that offer GPUs and are not the operator's, each after its kind of supply."""
        stand_alone = (each for each in self.daemonsets if not is_operator_owned(each))
        return [(kind, each) for each in stand_alone if (kind := _supply_from(each))]

    @property
    def operator_namespace(self) -> str | None:
        return self.operator.namespace if self.operator else None

    @property
    def operator_pods(self) -> list[Pod]:
        """Return the pods of the operator's own Deployment, without those of its operands."""
        return [pod for on_node in self.pods.values() for pod in on_node if is_operator_pod(pod.labels)]

    def gpu_node(self, name: str) -> GpuNode:
        """Return the same object each time, so that what is worked out about a node is worked out once."""
        if name not in self._gpu_nodes:
            self._gpu_nodes[name] = self.node_from(self.nodes[name], self.pods.get(name, ()), self.operator, self.now)
        return self._gpu_nodes[name]

    @cached_property
    def _gpu_nodes(self) -> dict[str, GpuNode]:
        return {}

    def node_from(self, node: Node, pods: Sequence[Pod], operator: Operator | None, now: float) -> GpuNode:
        """Return a node of this fleet as these objects show it, which may be newer than the snapshot."""
        marks = node.name in self.planned_repairs, node.name in self.pool_members
        return GpuNode(node, pods, operator, now, *marks, self.plugins, self.declared)

    def completed(self, node: Node, slices: Sequence[ResourceSlice] | None = ()) -> Node:
        """Return a node as it was read, with its slices and with the resources that `gpu_resources` names."""
        slices, declared = slices if self.may_list_slices else None, self.declared.matching(node.capacity)
        is_plain = slices is not None and not slices and not declared
        return node if is_plain else replace(node, slices=slices, declared_resources=declared)


def _supply_from(daemonset: DaemonSet) -> str | None:
    """Return the kind of supply that a DaemonSet provides. GPU feature discovery has the device plugin's image."""
    operand = operand_of(daemonset.pod_labels)
    if operand in (Operand.PLUGIN, Operand.DRA_PLUGIN):
        return DEVICE_PLUGIN if operand is Operand.PLUGIN else DRA
    return None if operand else kind_of_daemonset(daemonset)
