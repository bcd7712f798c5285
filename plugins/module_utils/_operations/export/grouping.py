"""Divides the GPU nodes into pools, and finds a selector that matches exactly each pool's nodes.

A selector that matched one node more would give that node the pool's taints and layout.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ..._common.stored import PREFIX
from ..._config.targets import Selection
from ..._gpu.clouds import INSTANCE_TYPE, POOL_LABELS
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import PCI_PRESENT, PRESENT, PRODUCT, counts_mig_devices, has_gpu
from ..._gpu.mig.models import bare_product
from .model import ExportedPool

# The labels that divide nodes into pools. A node goes by the first that it has.
DIVIDING = (
    *POOL_LABELS,
    *("doks.digitalocean.com/node-pool", "lke.linode.com/pool-id", "kops.k8s.io/instancegroup"),
    *("nodepool", "node-pool", "pool"),
    INSTANCE_TYPE,
)
# Labels that programs keep. They change by themselves, or match a pool only by chance.
NOT_OF_A_PERSON = re.compile(rf"([^/]*\.)?(kubernetes\.io|k8s\.io|nvidia\.com)/|{re.escape(PREFIX)}")
BY_PRODUCT = (
    "No lasting label sets these nodes apart. This one vanishes while a driver is down, and MIG can change it, so "
    "better give them a label of your own and select on that."
)
BY_NAME = "No label sets these nodes apart, so a new node will not join. Better label them, and use a selector."


def group_nodes(fleet: Fleet) -> list[ExportedPool]:
    """Return pools without options, such that each GPU node is in exactly one."""
    left = [fleet.gpu_node(name) for name, node in sorted(fleet.nodes.items()) if has_gpu(node)]
    pools = []
    for key in DIVIDING:
        for value, members in grouped(left, lambda node, key=key: node.labels.get(key)).items():  # type: ignore[misc]
            if value:
                pools.append(_pool(value, members, fleet, [f"{key}={value}"]))
        left = [node for node in left if not node.labels.get(key)]
    for product, members in grouped(left, lambda node: bare_product(node.labels.get(PRODUCT, ""))).items():
        name = (product or "gpu").lower().removeprefix("nvidia-")
        pools.append(_pool(name, members, fleet, [*_own_labels(members), f"{PRESENT}=true"]))
    return sorted(pools, key=lambda pool: pool.name)


def pool_of_exactly(name: str, members: list[GpuNode], fleet: Fleet) -> ExportedPool | None:
    """Return a pool of these nodes, if labels set them apart from all others."""
    shared = (key for key in DIVIDING if all(node.labels.get(key) for node in members))
    pool = _pool(name, members, fleet, [*(_one_of(key, members) for key in shared), *_own_labels(members)])
    return pool if "selector" in pool.selection else None


def make_names_unique(pools: Iterable[ExportedPool], taken: Collection[str]) -> None:
    """Add a number to each pool's name that is taken, or that an earlier pool has."""
    used = set(taken)
    for pool in pools:
        stem, number = pool.name, 1
        while pool.name in used:
            number += 1
            pool.name = f"{stem}-{number}"
        used.add(pool.name)


def grouped(nodes: Iterable[GpuNode], by: Callable[[GpuNode], str | None]) -> dict[str, list[GpuNode]]:
    groups: dict[str, list[GpuNode]] = {}
    for node in nodes:
        groups.setdefault(by(node) or "", []).append(node)
    return groups


def _pool(name: str, members: list[GpuNode], fleet: Fleet, starts: Sequence[str]) -> ExportedPool:
    """Return the pool with the first of the selectors that is exact, narrowed if need be, or else with its nodes."""
    names = {node.name for node in members}
    is_renamed = any(counts_mig_devices(node.node) or PRODUCT not in node.labels for node in members)
    for start in (*starts, *(() if is_renamed else [_one_of(PRODUCT, members)])):
        selection = Selection.parse({"selector": start})
        matched = [node for node in fleet.nodes.values() if selection.covers(node)]
        others = {key for node in matched if node.name not in names for key in DIVIDING if key in node.labels}
        for selector in _narrowed(start, members, sorted(others)):
            selection = Selection.parse({"selector": selector})
            if {node.name for node in matched if selection.covers(node)} == names:
                notes = [BY_PRODUCT] if PRODUCT in selection.keys else []
                return ExportedPool(name, {"selector": selector}, members, notes=notes)
    return ExportedPool(name, {"nodes": sorted(names)}, members, notes=[BY_NAME])


def _narrowed(start: str, members: Sequence[GpuNode], keys_of_others: Sequence[str]) -> Iterator[str]:
    """Yield the selector, then with terms that keep out nodes without a GPU, or nodes of other pools."""
    absent = [f"!{key}" for key in keys_of_others if not any(key in node.labels for node in members)]
    with_gpu = [f"{key}=true" for key in (PRESENT, *PCI_PRESENT)]
    with_gpu += [_one_of(INSTANCE_TYPE, members)] if all(node.labels.get(INSTANCE_TYPE) for node in members) else []
    for terms in ([], absent, *([term] for term in with_gpu), *([*absent, term] for term in with_gpu)):
        yield ",".join(dict.fromkeys([start, *terms]))


def _one_of(key: str, members: Iterable[GpuNode]) -> str:
    values = sorted({node.labels[key] for node in members})
    return f"{key} in ({', '.join(values)})" if values[1:] else f"{key}={values[0]}"


def _own_labels(members: Sequence[GpuNode]) -> list[str]:
    """Return the labels that all members have, and that a person seems to have given them."""
    shared = set(members[0].labels.items()).intersection(*(node.labels.items() for node in members))
    return [f"{key}={value}" for key, value in sorted(shared) if value and not NOT_OF_A_PERSON.match(key)]
