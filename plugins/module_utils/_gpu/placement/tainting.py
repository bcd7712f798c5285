"""Computes one node's new list of taints.

An annotation on the node lists the taints that we set, so that pruning never removes anyone else's.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..._common.stored import PREFIX, TEXT, Place, UnreadableFormat, pack, unpack
from ..._kube.objects import Json, Node
from ..._kube.taints import Taint
from ..labels import PRODUCT
from ..mig.models import bare_product
from ..sharing.settings import SHARED_SUFFIX, is_shared_by_us

ANNOTATION = PREFIX + "taints"


@dataclass(frozen=True)
class TaintPlan:
    """The change to one node's taints. `ours` is the `key:Effect` of each taint that our annotation will list."""

    taints: list[Json]  # the whole new list, with other people's taints exactly as they were read
    ours: list[str]
    added: list[Taint]  # new, or with a new value
    removed: list[Taint]
    awaited_labels: list[str]

    @property
    def has_changes(self) -> bool:
        return bool(self.added or self.removed)

    @property
    def summary(self) -> str:
        return ", ".join([*(f"taint {t} set" for t in self.added), *(f"taint {t} removed" for t in self.removed)])

    def as_patch(self) -> Json | None:
        note = pack({"taints": self.ours}) if self.ours else None
        return (
            {"metadata": {"annotations": {ANNOTATION: note}}, "spec": {"taints": self.taints}}
            if self.has_changes
            else None
        )


def plan_present(node: Node, wanted: Sequence[Taint], prune: bool) -> TaintPlan:
    """Return the change that gives the node the wanted taints. `prune` also removes our taints that are not wanted.

    A taint whose `value_from_label` is missing from the node is left as it is, because GPU labels vanish during every
    MIG change and driver restart.
    """
    awaited = [t.value_from_label for t in wanted if t.value_from_label and t.value_from_label not in node.labels]
    resolved = [_resolved(taint, node) for taint in wanted if taint.value_from_label not in awaited]
    present = [Taint.from_api(raw) for raw in node.taints]
    undeclared = set(recorded_taints(node)) - {taint.identity for taint in wanted} if prune else set()
    added = [taint for taint in resolved if taint not in present]
    return _plan(node, added, [taint for taint in present if taint.identity in undeclared], awaited)


def _resolved(taint: Taint, node: Node) -> Taint:
    value = node.labels[taint.value_from_label] if taint.value_from_label else taint.value
    resolved = Taint(taint.key, taint.effect, bare_product(value) if taint.strip_suffixes else value)
    if taint.value_from_label == PRODUCT and is_shared_by_us(node) and resolved not in map(Taint.from_api, node.taints):
        # Our own change of sharing must not change a value that pods tolerate.
        return Taint(taint.key, taint.effect, resolved.value.removesuffix(SHARED_SUFFIX))
    return resolved


def plan_absent(node: Node, unwanted: Sequence[Taint]) -> TaintPlan:
    """Return the change that removes the unwanted taints. If an effect or a value is given, it must match too."""

    def is_unwanted(taint: Taint) -> bool:
        return any(
            taint.key == u.key and u.effect in ("", taint.effect) and u.value in ("", taint.value) for u in unwanted
        )

    return _plan(node, [], list(filter(is_unwanted, map(Taint.from_api, node.taints))), [])


def _plan(node: Node, added: list[Taint], removed: list[Taint], awaited: list[str]) -> TaintPlan:
    replaced = {taint.identity for taint in (*added, *removed)}
    kept = {identity: raw for raw in node.taints if (identity := Taint.from_api(raw).identity) not in replaced}
    ours = sorted({*(kept.keys() & recorded_taints(node)), *(taint.identity for taint in added)})
    return TaintPlan([*kept.values(), *(taint.to_api() for taint in added)], ours, added, removed, awaited)


def managed_taints(node: Node) -> list[Taint]:
    """Return the node's taints that we set.

    An unreadable annotation counts as empty here. The operation that sets taints reports it.
    """
    with suppress(UnreadableFormat):
        noted = recorded_taints(node)
        return [taint for taint in map(Taint.from_api, node.taints) if taint.identity in noted]
    return []


def recorded_taints(node: Node) -> list[str]:
    """Return the `key:Effect` of each taint that our annotation on the node lists. Raises UnreadableFormat."""
    note = node.annotations.get(ANNOTATION)
    return list(unpack(note, Place.on_node(node.name, ANNOTATION), {"taints": [TEXT]})["taints"]) if note else []
