"""The last checks of a diagnosis: whether the node has all its GPUs, and offers them as its supply should."""

from __future__ import annotations

import json

from ..._common.text import counted, listed, pairs
from .. import labels
from ..fleet import GpuNode
from ..mig.layout import has_other_models, has_selected_layout
from ..operands import Operand
from ..sharing.settings import has_old_settings
from ..supply import kinds
from ..supply.counts import gpus_before, gpus_now
from ..supply.registers import registered_gpus
from ..supply.resources import can_serve_a_pod
from ..supply.state import expected_whole_gpus, physical_gpus
from . import causes
from .causes import Diagnosis
from .dra import check_slices
from .pace import may_lag
from .remedies import SMI


def check_offers(node: GpuNode) -> Diagnosis | None:
    if kinds.kind_of(node) is kinds.DRA:
        return check_slices(node) or _check_gpu_count(node) or _check_declared_count(node)
    return _check_unknown_kind(node) or _check_gpu_count(node) or _check_resources(node) or _check_declared_count(node)


def check_without_gpu(node: GpuNode) -> Diagnosis | None:
    """Return a diagnosis if a node that shows no GPU at all is declared to have some."""
    wanted = node.declared_gpus
    return _fewer_than_declared(node, 0, wanted) if wanted else None


def gpus_in_capacity(node: GpuNode) -> int | None:
    """Return how many GPUs the plugin has registered, if it offers them all but the labels count more."""
    expected, offered = expected_whole_gpus(node), node.allocatable_gpus
    offers_all = all(node.node.capacity.get(name) == count for name, count in offered.items())
    if not expected or offered.keys() != expected.keys() or not offers_all:
        return None
    count = int(node.labels[labels.COUNT])
    shown, rest = divmod(sum(offered.values()) * count, sum(expected.values()))
    return shown if shown < count and not rest else None


def leaves_gpus_out(node: GpuNode) -> bool:
    """Return whether the plugin has registered too few GPUs, in a number that other replicas cannot explain."""
    return bool(gpus_in_capacity(node) and sum(node.allocatable_gpus.values()) % int(node.labels[labels.COUNT]))


def _check_unknown_kind(node: GpuNode) -> Diagnosis | None:
    names = kinds.unknown_resources(node, {*node.node.capacity, *node.node.allocatable})
    if not names:
        return None
    message = f"It offers no GPU resource that we know, but has {listed(names)}, so its GPUs cannot be verified."
    remedy = f"If that is how its GPUs reach pods, add to the fleet file: gpu_fleet_gpu_resources: {json.dumps(names)}"
    return causes.SUPPLY_UNKNOWN.on(node, message, remedy=remedy)


def _check_gpu_count(node: GpuNode) -> Diagnosis | None:
    count, before = physical_gpus(node), gpus_before(node.node)
    if count and node.expects(Operand.GFD) and kinds.kind_of(node) in (kinds.HAMI, kinds.VOLCANO):
        count = max(count, gpus_now(node.node))  # `before` is from the label, and their plugins can leave GPUs out
    if count is None or count >= before:
        return None
    return _fewer_than_before(node, count, before)


def _fewer_than_before(node: GpuNode, count: int, before: int) -> Diagnosis:
    return causes.GPU_MISSING.on(node, f"It shows {count} of the {before} GPUs that it had before.")


def _check_declared_count(node: GpuNode) -> Diagnosis | None:
    count, wanted = physical_gpus(node), node.declared_gpus
    if wanted and count is None:
        message = f"It should have {counted(wanted, 'GPU')}, but neither its labels nor its resources give a number."
        return causes.COUNT_UNKNOWN.on(node, message)
    return _fewer_than_declared(node, count, wanted) if wanted and count is not None and count < wanted else None


def _fewer_than_declared(node: GpuNode, count: int, wanted: int) -> Diagnosis:
    remedy = f"If that number is right, correct gpus in the fleet file. Otherwise look at its GPUs: {SMI}"
    return causes.GPU_MISSING.on(node, f"It shows {counted(count, 'GPU')}, but gpus is {wanted}.", remedy=remedy)


def _check_resources(node: GpuNode) -> Diagnosis | None:
    in_place, offered = has_selected_layout(node), node.allocatable_gpus
    if in_place:
        return None
    if (in_place is False and not leaves_gpus_out(node)) or not can_serve_a_pod(offered):
        found = causes.NO_GPUS.on(node, f"It offers {pairs(offered)}.")
        return _unless_lagging(node, _unreadable_slices(node) or found)
    registered = registered_gpus(node.node, kinds.kind_of(node).name)
    if unhealthy := [uuid for uuid, is_healthy in registered.items() if not is_healthy]:
        return causes.DEVICE_UNHEALTHY.on(node, f"Its device plugin reports {listed(unhealthy)} as unhealthy.")
    if expected := expected_whole_gpus(node):
        return _check_whole_gpus(node, expected)
    if withdrawn := {name: count for name, count in node.node.capacity.items() if 0 < offered.get(name, 0) < count}:
        message = f"It has {pairs(withdrawn)}, but offers {pairs(offered)}."
        return _unless_lagging(node, causes.DEVICE_UNHEALTHY.on(node, message))
    return None


def _unreadable_slices(node: GpuNode) -> Diagnosis | None:
    if node.node.slices is None and kinds.kind_of(node) is kinds.UNKNOWN:
        return causes.DRA_NOT_VERIFIED.on(node, "It offers no GPU resource, and we may not list its ResourceSlices.")
    return None


def _check_whole_gpus(node: GpuNode, expected: dict[str, int]) -> Diagnosis | None:
    """Compare the resources with the GPUs times their replicas, and tell lost GPUs from an outdated config."""
    offered, plugin = node.allocatable_gpus, node.pod(Operand.PLUGIN)
    total, count = sum(offered.values()), int(node.labels[labels.COUNT])
    is_operators = kinds.gets_operators_plugin(node)
    if offered == expected or has_other_models(node, expected) or (not is_operators and total > sum(expected.values())):
        return None
    all_exist = all(node.node.capacity.get(name) == number for name, number in expected.items())
    if not is_operators or total % count or (all_exist and offered.keys() == expected.keys()):
        shown, wanted = gpus_in_capacity(node), node.declared_gpus
        if shown and wanted:
            return _unless_lagging(node, _fewer_than_declared(node, shown, wanted)) if shown < wanted else None
        if shown and shown < (before := gpus_before(node.node)):
            return _unless_lagging(node, _fewer_than_before(node, shown, before))
        message = f"It has {counted(count, 'GPU')} and should offer {pairs(expected)}, but offers {pairs(offered)}."
        return _unless_lagging(node, causes.DEVICE_UNHEALTHY.on(node, message))
    message = f"It offers {pairs(offered)}, but its sharing config should give {pairs(expected)}."
    found = causes.PLUGIN_OUTDATED.on(node, f"{plugin.name} has other settings. {message}" if plugin else message)
    return found if plugin and has_old_settings(node, plugin, expected) else _unless_lagging(node, found)


def _unless_lagging(node: GpuNode, found: Diagnosis) -> Diagnosis:
    """Return `found`, or `operand-starting` while the kubelet may not have reported the new resources yet."""
    if may_lag(node):
        return causes.OPERAND_STARTING.on(node, f"The kubelet still reports {pairs(node.resources)}.")
    return found
