"""Chooses what a pool can declare about its GPUs: their number, their MIG layout and how they are shared."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._common.errors import FleetError, InputError
from ..._common.text import listed
from ..._config.pool_options import parse_sharing
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_CAPABLE, MIG_CONFIG, PLUGIN_CONFIG
from ..._gpu.mig import applied
from ..._gpu.mig.layout import has_selected_layout
from ..._gpu.mig.publishing import is_derived_from
from ..._gpu.mig.request import MigRequest, request_for
from ..._gpu.mig.sources import published_entries
from ..._gpu.operands import Operand
from ..._gpu.sharing.configs import find_entry, resources_to_share
from ..._gpu.sharing.settings import Sharing, device_kinds, is_shared_by_us, plugin_files, sharing_in_force
from ..._gpu.supply.state import physical_gpus
from ..._kube.helm.tree import lookup
from .grouping import grouped
from .model import ExportedPool

WHOLE = "all-disabled"


def agreed(pool: ExportedPool, option: str, nodes: Sequence[GpuNode], of: Callable[[GpuNode], str]) -> str | None:
    """Return the answer that all the nodes give. If they disagree, note that on the pool and return None."""
    groups = grouped(nodes, of)
    if len(groups) > 1:
        sides = (f"{answer} on {listed((n.name for n in own), 3)}" for answer, own in sorted(groups.items())[:4])
        more = "; and others" if len(groups) > 4 else ""
        pool.notes.append(f"The nodes disagree on {option}, so it is not declared: {'; '.join(sides)}{more}.")
    return next(iter(groups)) if len(groups) == 1 else None


def declare_gpus(pool: ExportedPool) -> None:
    count = agreed(pool, "gpus", pool.members, lambda node: str(physical_gpus(node) or "unknown"))
    if count and count.isdigit():
        pool.options["gpus"] = int(count)


def declare_layout(pool: ExportedPool) -> None:
    """Give the pool its MIG config, unless its GPUs are whole or a converge would apply the config again."""
    capable = [node for node in pool.members if node.labels.get(MIG_CAPABLE) != "false"]
    name = agreed(pool, "mig_config", capable, _config_name)
    if name is None or name == WHOLE:
        return
    if doubtful := [node.name for node in capable if not _has_layout(node, name)]:
        pool.notes.append(f"mig_config: {name} is not declared: it is not seen in place on {listed(doubtful, 3)}.")
    else:
        pool.options["mig_config"] = name


def declare_sharing(pool: ExportedPool, fleet: Fleet) -> None:
    """Give the pool its sharing, unless a converge would have to publish a config of the device plugin for it."""
    answer = agreed(pool, "sharing", pool.members, lambda node: str(_sharing_of(node) or "another way"))
    sharing = _sharing_of(pool.members[0]) if answer else None
    if sharing is None or not (sharing.method or all(is_shared_by_us(node.node) for node in pool.members)):
        return
    written = {sharing.method: sharing.replicas} if sharing.method else "none"
    if _is_valid(written) and _is_published(sharing, pool.members, fleet):
        pool.options["sharing"] = written
    elif sharing.method:
        pool.notes.append(
            f"The device plugin's config already gives sharing: {{{sharing.method}: {sharing.replicas}}}. "
            "It is not declared, because that would add a config of ours beside it."
        )


def _config_name(node: GpuNode) -> str:
    """Return the name of the node's MIG config. After an edit, its label holds a name that is derived from that."""
    entry = node.labels.get(MIG_CONFIG) or WHOLE
    try:
        edited = published_entries(node.operator) if node.operator else {}
    except FleetError:
        return entry
    return next((name for name in edited if is_derived_from(entry, name)), entry)


def _has_layout(node: GpuNode, name: str) -> bool:
    request = request_for(node, name)
    if not isinstance(request, MigRequest) or request.entry != node.labels.get(MIG_CONFIG):
        return False
    shown = has_selected_layout(node)
    was_verified = bool(applied.recorded_layout(node.node)) and not applied.has_lost_devices(node)
    return (was_verified if shown is None else shown) and not applied.was_redefined(node, request.definition)


def _sharing_of(node: GpuNode) -> Sharing | None:
    return sharing_in_force(node) if node.operator and node.operator.enables(Operand.PLUGIN) else None


def _is_valid(written: object) -> bool:
    try:
        return bool(parse_sharing(written))
    except InputError:
        return False


def _is_published(sharing: Sharing, members: Sequence[GpuNode], fleet: Fleet) -> bool:
    """Return whether our config for this sharing exists, and no member selects an outdated one of ours."""
    if (files := plugin_files(members[0])) is None or fleet.operator is None:
        return False
    default = str(lookup(fleet.operator.spec, "devicePlugin.config.default") or "")
    offered = {name for node in fleet.nodes.values() for name in node.allocatable}
    needed = resources_to_share(sharing, fleet.operator.mig_strategy, offered)
    selected = {
        (node.labels[PLUGIN_CONFIG], tuple(device_kinds(node.resources)))
        for node in members
        if is_shared_by_us(node.node)
    }
    return find_entry(sharing, files.data, default, needed) is not None and all(
        find_entry(sharing, {each: files.data.get(each, "") for each in (key, default)}, default, kinds) is not None
        for key, kinds in selected
    )
