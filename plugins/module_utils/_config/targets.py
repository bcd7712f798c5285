"""Which nodes a task covers, and with which settings: its selection, its pools, and their conflicts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .._common.errors import InputError, located
from .._common.outcome import Finding, Severity
from .._common.text import did_you_mean, listed
from .._gpu.drivers.objects import LABEL
from .._gpu.fleet import Fleet
from .._gpu.labels import DISCOVERED, PLUGIN_CONFIG, PRODUCT, has_gpu
from .._gpu.sharing.settings import SHARED_SUFFIX, is_shared_by_us
from .._kube.objects import Node
from .._kube.selectors import Selector, parse_selector
from .._kube.taints import Taint
from .approval import Approval
from .pool_options import PRECOMPILED_SUFFIX, PoolDriver
from .settings import NAMES, PER_POOL, NodeSettings, build_settings, default_of, parse_settings
from .strictness import LEAVE_AS_IS, UNDECIDED

POOL_KEYS = ("name", "nodes", "selector", *NAMES)
SET_BY_SHARING = {PLUGIN_CONFIG, "nvidia.com/gpu.replicas", "nvidia.com/gpu.sharing-strategy", "nvidia.com/mps.capable"}


@dataclass(frozen=True)
class Selection:
    """The nodes that a task or a pool selects, by name or by label. With neither, it covers every node."""

    names: frozenset[str] | None = None
    selector: Selector | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Selection:
        names, selector = given.get("nodes"), given.get("selector")
        if names is not None and selector is not None:
            raise InputError("give nodes or selector, not both.")
        if names is not None and not isinstance(names, list):
            raise InputError("nodes: must be a list of node names.")
        with located("selector"):
            parsed = None if selector is None else parse_selector(selector)
        return cls(None if names is None else frozenset(map(str, names)), parsed)

    @property
    def is_given(self) -> bool:
        return self.names is not None or self.selector is not None

    def covers(self, node: Node) -> bool:
        if self.names is not None:
            return node.name in self.names
        return self.selector is None or self.selector.matches(self._labels_of(node))

    @cached_property
    def keys(self) -> set[str]:
        """Return the labels that the selector reads."""
        return {requirement.key for requirement in (self.selector.requirements if self.selector else ())}

    def _labels_of(self, node: Node) -> Mapping[str, str]:
        """Return the node's labels. Where our sharing renames the product, it is spelt as the selector spells it."""
        if self.selector is None or PRODUCT not in self.keys or PRODUCT not in node.labels or not is_shared_by_us(node):
            return node.labels
        product = node.labels[PRODUCT].removesuffix(SHARED_SUFFIX)
        named = {value for each in self.selector.requirements if each.key == PRODUCT for value in each.values}
        spellings = (node.labels[PRODUCT], product, product + SHARED_SUFFIX)
        return {**node.labels, PRODUCT: next((name for name in spellings if name in named), product)}

    def is_undecided(self, node: Node) -> bool:
        """Return whether a match depends on a GPU label that the node lacks just now, as while its driver is down."""
        if self.selector is None or PRODUCT in node.labels:
            return False
        requirements = self.selector.requirements
        lost = [r for r in requirements if DISCOVERED.match(r.key) and r.key not in node.labels]
        may_match = bool(lost) and all(r.matches(node.labels) for r in requirements if r not in lost)
        return may_match and has_gpu(node)

    def require_names(self, nodes: Mapping[str, Node]) -> None:
        """Refuse a selected name that is not a node of the cluster."""
        for name in sorted((self.names or frozenset()) - nodes.keys()):
            raise InputError(f"nodes: the cluster has no node {name!r}.{did_you_mean(name, nodes)}")


@dataclass(frozen=True)
class Pool:
    name: str
    selection: Selection
    overrides: Mapping[str, Any]

    def has_moved(self, node: Node) -> bool:
        """Return whether the node is on the pool's own driver, and so was a member while it had its GPU labels."""
        stem = PoolDriver(pool=self.name).object_stem if "driver" in self.overrides and LABEL in node.labels else None
        return stem is not None and node.labels[LABEL] in (stem, stem + PRECOMPILED_SUFFIX)


@dataclass(frozen=True)
class Targets:
    """A task's selection, its own options (`defaults`) and its pools."""

    selection: Selection
    defaults: Mapping[str, Any]
    pools: Sequence[Pool] = ()
    approval: Approval | None = None  # which a converge passes on to its steps, beside their options

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Targets:
        pools = [_parse_pool(position, given) for position, given in enumerate(params.get("pools") or ())]
        names = [pool.name for pool in pools]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"pools: two pools are named {name!r}; give each its own name.")
        targets = cls(Selection.parse(params), parse_settings(params), pools, params.get("approval"))
        if (driver := targets.defaults.get("driver")) and driver.fields:
            raise InputError("driver: outside a pool it can only be default; set the fleet's in the operator's values.")
        if targets.declared("drain.evict_after") and "reserve" not in targets.declared("drain.busy"):
            raise InputError("drain.evict_after: it applies only to reserved nodes, so set drain.busy: reserve too.")
        targets._refuse_circular_pools()
        return targets

    def _refuse_circular_pools(self) -> None:
        """Refuse a pool that selects on a label which we set, since a run would change its members midway."""
        ours = {key: "labels" for labels in self.declared("labels") for key in labels}
        ours.update(dict.fromkeys(SET_BY_SHARING if self.declared("sharing") else (), "sharing"))
        ours.update({LABEL: "driver"} if self.declared("driver") else {})
        for pool in self.pools:
            for key in sorted(pool.selection.keys & ours.keys()):
                raise InputError(
                    f"pools: {pool.name} selects on the label {key}, which the option {ours[key]} changes; "
                    "select on a label that the node registers with, or name the pool's nodes."
                )

    def declared(self, name: str) -> list[Any]:
        """Return every value given for an option, also by a pool that has no nodes just now."""
        return [layer[name] for layer in (self.defaults, *(pool.overrides for pool in self.pools)) if name in layer]

    @property
    def taints(self) -> list[Taint]:
        return [taint for taints in self.declared("taints") for taint in taints]

    def resolve(self, nodes: Mapping[str, Node], are_all: bool = True) -> dict[str, NodeSettings]:
        """Return the settings of each node that the task covers.

        A selection covers exactly its nodes. Without one, the task covers the GPU nodes and the pools' members.
        `are_all` says that `nodes` is the whole cluster, so that a selected name that is missing is an error.
        """
        if are_all:
            self.selection.require_names(nodes)
        by_membership: dict[tuple[tuple[str, ...], ...], NodeSettings] = {}
        resolved = {}
        for name, node in sorted(nodes.items()):
            undecided = [pool for pool in self.pools if pool.selection.is_undecided(node)]
            moved = [pool for pool in undecided if pool.has_moved(node)]
            pools = [pool for pool in self.pools if pool.selection.covers(node) and pool not in undecided] + moved
            undecided = [pool for pool in undecided if pool not in moved]
            in_scope = self.selection.covers(node) and not self.selection.is_undecided(node)
            if in_scope and (self.selection.is_given or pools or has_gpu(node)):
                membership = tuple(tuple(pool.name for pool in group) for group in (pools, undecided))
                if membership not in by_membership:
                    by_membership[membership] = self._settings(_merge_pools(pools, name), undecided)
                resolved[name] = by_membership[membership]
        return resolved

    def _settings(self, from_pools: Mapping[str, Any], undecided: Sequence[Pool]) -> NodeSettings:
        """Return the settings of a node whose pools set `from_pools`, and which may also be in the `undecided` pools.

        An option that such a pool sets gets the strictest value that the node could have. Where the values have no
        order, the option keeps its value and is listed in `NodeSettings.undecided`.
        """
        values, unordered = {**self.defaults, **from_pools}, []
        in_doubt = [name for name in PER_POOL if any(name in pool.overrides for pool in undecided)]
        for name in in_doubt:
            rule = PER_POOL[name].strictest
            possible = [
                values.get(name, default_of(name)),
                *(p.overrides[name] for p in undecided if name in p.overrides),
            ]
            if rule is LEAVE_AS_IS:
                values[name] = from_pools.get(name)
            elif rule and (strictest := rule.strictest_of(possible)) is not UNDECIDED:
                values[name] = strictest
            else:
                unordered.append(name)
        if "taints" in in_doubt or "labels" in in_doubt:
            values["prune"] = False
        values["drain.approval"] = self.approval
        return build_settings({**values, "is_named": self.selection.names is not None, "undecided": tuple(unordered)})

    def marking_members(self, fleet: Fleet) -> Fleet:
        """Return the fleet with the names of the pools' members filled in."""
        members = (
            node.name for node in fleet.nodes.values() if any(pool.selection.covers(node) for pool in self.pools)
        )
        return replace(fleet, pool_members=frozenset(members))

    def selection_gaps(self, nodes: Mapping[str, Node]) -> Iterator[Finding]:
        """Yield a finding if the task's selector matches no node, or depends on labels that nodes lack."""
        if self.selection.selector and not any(map(self.selection.covers, nodes.values())):
            yield Finding(
                "no-nodes-selected", Severity.WARNING, "selector", "It matches no node.", "Check its spelling."
            )
        yield from _undecided_findings("selector", self.selection, nodes)

    def gaps(self, nodes: Mapping[str, Node]) -> Iterator[Finding]:
        """Yield findings for selections and pools that miss nodes.

        None is an error, because an autoscaler may have scaled a pool to zero or replaced a node.
        """
        yield from self.selection_gaps(nodes)
        for pool in self.pools:
            subject = f"pool {pool.name}"
            yield from _undecided_findings(subject, pool.selection, nodes)
            if absent := sorted((pool.selection.names or frozenset()) - nodes.keys()):
                message = f"The cluster has no node {', '.join(absent)}."
                yield Finding("node-not-found", Severity.WARNING, subject, message, "Correct the pool's nodes.")
            elif not any(map(pool.selection.covers, nodes.values())):
                remedy = "If it is not scaled to zero, check its selector."
                yield Finding("pool-empty", Severity.INFO, subject, "It has no nodes.", remedy)


def _undecided_findings(subject: str, selection: Selection, nodes: Mapping[str, Node]) -> Iterator[Finding]:
    if undecided := [node.name for node in nodes.values() if selection.is_undecided(node)]:
        message = f"It selects on GPU labels that {listed(undecided)} lack just now."
        yield Finding("selection-undecided", Severity.WARNING, subject, message, "A later run decides.")


def _parse_pool(position: int, given: Any) -> Pool:
    name = given.get("name") if isinstance(given, dict) else None
    with located(f"pools[{position}]" + (f" ({name})" if name else "")):
        if not isinstance(given, dict):
            raise InputError("must be a mapping with a name and a selector.")
        for key in (key for key in given if key not in POOL_KEYS):
            hint = did_you_mean(str(key), POOL_KEYS) or f" It can have {', '.join(POOL_KEYS)}."
            raise InputError(f"a pool has no option {key!r}.{hint}")
        selection = Selection.parse(given)
        if not name or not selection.is_given:
            raise InputError("a pool needs a name, and a selector or a list of nodes.")
        overrides = parse_settings(given)
        if (driver := overrides.get("driver")) and driver.fields:
            overrides["driver"] = replace(driver, pool=str(name))
        return Pool(str(name), selection, overrides)


def _merge_pools(pools: Sequence[Pool], node: str) -> dict[str, Any]:
    """Return the options of all the pools that a node is in. Refuse pools that contradict each other."""
    declared: dict[str, tuple[Pool, Any]] = {}
    for pool in pools:
        taints = {f"the taint {taint.identity}": taint for taint in pool.overrides.get("taints", ())}
        labels = {f"the label {key}": value for key, value in pool.overrides.get("labels", {}).items()}
        whole = {name: value for name, value in pool.overrides.items() if name not in ("taints", "labels")}
        for what, value in {**whole, **taints, **labels}.items():
            first, earlier = declared.setdefault(what, (pool, value))
            if earlier != value:
                raise InputError(
                    f"pools: node {node} is in both {first.name} and {pool.name}, which disagree on {what} "
                    f"({earlier} against {value}); make them agree, or make their selectors disjoint."
                )
    from_pools = {what: value for what, (_, value) in declared.items() if what in PER_POOL}
    if any("labels" in pool.overrides for pool in pools):
        from_pools["labels"] = {key: value for pool in pools for key, value in pool.overrides.get("labels", {}).items()}
    if any("taints" in pool.overrides for pool in pools):
        from_pools["taints"] = tuple(value for _, value in declared.values() if isinstance(value, Taint))
    return from_pools
