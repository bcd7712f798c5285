"""The ways in which GPUs reach pods, and which of them serves a node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Callable

from ..._kube.objects import DaemonSet
from ..._kube.selectors import may_run_on
from ..fleet import GpuNode, once_per_node
from ..labels import DEPLOY
from ..operands import Operand
from . import dra, registers, resources
from .resources import is_other_device, known, may_be_gpu


@dataclass(frozen=True)
class Kind:
    """One way in which GPUs reach pods, such as the device plugin or DRA."""

    name: str
    is_configured: Callable[[GpuNode], bool] = lambda node: False  # by the operator or on the node itself
    operands: tuple[Operand, ...] = ()  # those that only this kind needs, in the order in which they start

    def belongs_on(self, node: GpuNode) -> bool:
        """Return whether this kind should serve the node, whatever the node offers just now."""
        return self.is_configured(node) or bool(self.daemonsets_on(node))

    def daemonsets_on(self, node: GpuNode) -> list[DaemonSet]:
        """Return this kind's stand-alone DaemonSets that select the node."""
        return [each for kind, each in node.plugins if kind == self.name and may_run_on(each.pod_spec, node.node)]


def gets_operators_plugin(node: GpuNode) -> bool:
    """Return whether the operator runs its device plugin on the node, or will once it has labelled a new node."""
    if not node.operator or not node.operator.enables(Operand.PLUGIN):
        return False
    return _is_deployed(node, Operand.PLUGIN) or not any(label.startswith(DEPLOY) for label in node.labels)


def _is_deployed(node: GpuNode, *operands: Operand) -> bool:
    """Return whether the node has the deploy label of one of these operands. A paused label counts too."""
    return any(node.labels.get(DEPLOY + operand.value, "false") != "false" for operand in operands)


def _is_under_gpu_cluster(node: GpuNode) -> bool:
    is_switched_off = node.labels.get(DEPLOY + Operand.DRA_PLUGIN.value) == "false"
    return node.operator is not None and node.operator.uses_dra and not is_switched_off


def _has_register(kind: str) -> Callable[[GpuNode], bool]:
    """Return the test for a plugin's annotation, which stays behind when NVIDIA's plugin takes the node over."""
    return lambda node: registers.ANNOTATIONS[kind] in node.node.annotations and not gets_operators_plugin(node)


FOR_VMS = (Operand.SANDBOX_VALIDATOR, Operand.SANDBOX_PLUGIN, Operand.KATA_PLUGIN)
VGPU = Kind(
    resources.VGPU,
    lambda node: _is_deployed(node, Operand.VGPU_MANAGER, Operand.VGPU_DEVICE_MANAGER),
    (Operand.VGPU_MANAGER, Operand.VGPU_DEVICE_MANAGER, *FOR_VMS),
)
PASSTHROUGH = Kind(
    resources.PASSTHROUGH,
    lambda node: _is_deployed(node, Operand.VFIO_MANAGER, *FOR_VMS),
    (Operand.VFIO_MANAGER, *FOR_VMS),
)
HAMI = Kind(resources.HAMI, _has_register(resources.HAMI))
VOLCANO = Kind(resources.VOLCANO, _has_register(resources.VOLCANO))
DEVICE_PLUGIN = Kind(resources.DEVICE_PLUGIN, gets_operators_plugin)
DRA = Kind(resources.DRA, _is_under_gpu_cluster, (Operand.DRA_PLUGIN,))
DECLARED = Kind(resources.DECLARED)  # a resource that `gpu_resources` names
UNKNOWN = Kind(resources.UNKNOWN)
KINDS = (VGPU, PASSTHROUGH, HAMI, VOLCANO, DEVICE_PLUGIN, DRA, DECLARED)  # of several, the first serves


@once_per_node
def kind_of(node: GpuNode) -> Kind:
    """Return the kind of supply that serves the node.

    The node's allocatable resources decide. Without any, the plugins that should run there do, then its capacity.
    """
    if DRA.is_configured(node):
        return DRA
    if offering := _kind_behind(node, node.node.allocatable):
        return offering
    if dra.devices(node.node) and not DEVICE_PLUGIN.belongs_on(node):
        return DRA
    withdrawn = _kind_behind(node, node.node.capacity)
    is_plugin_down = withdrawn or (gets_operators_plugin(node) and not node.is_running(Operand.PLUGIN))
    if any(map(may_be_gpu, node.node.allocatable)) and not is_plugin_down:  # else that may well be a network card
        return UNKNOWN
    belonging = (kind for kind in KINDS if kind.belongs_on(node))
    return next(belonging, None) or withdrawn or UNKNOWN


def _kind_behind(node: GpuNode, quantities: dict[str, int]) -> Kind | None:
    """Return the kind that offers these resources. HAMi uses the name of NVIDIA's plugin for its own."""
    names = {row.kind for row in map(known, quantities) if row}
    if not node.node.declared_resources.isdisjoint(quantities):
        names.add(DECLARED.name)
    if DEVICE_PLUGIN.name in names and HAMI.belongs_on(node):
        return HAMI
    return next((kind for kind in KINDS if kind.name in names), None)


def stand_alone_plugins(node: GpuNode) -> list[DaemonSet]:
    """Return the DaemonSets, apart from the operator's, on which the node depends for its supply."""
    if gets_operators_plugin(node) or DRA.is_configured(node):
        return []
    return kind_of(node).daemonsets_on(node)


def unknown_resources(node: GpuNode, names: Iterable[str]) -> list[str]:
    """Return those of these resources that may be the GPUs of a node whose kind of supply we do not know."""
    is_unknown = node.has_gpu and kind_of(node) is UNKNOWN
    return sorted(name for name in names if not is_other_device(name)) if is_unknown else []


def has_nvidias_plugin(node: GpuNode) -> bool:
    """Return whether NVIDIA's device plugin serves the node from a pod. Only then can its resources be predicted."""
    return DEVICE_PLUGIN.belongs_on(node) and kind_of(node) is DEVICE_PLUGIN
