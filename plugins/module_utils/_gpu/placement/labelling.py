"""Computes the change to one node's labels.

An annotation on the node lists the labels that we set, so that pruning never removes anyone else's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._common.stored import PREFIX, TEXT, Place, pack, unpack
from ..._kube.objects import Json, Node
from ..._kube.selectors import may_run_on
from ..drivers.objects import foreign_objects, spec_of
from ..fleet import Fleet
from ..labels import has_gpu
from ..operands import is_essential

ANNOTATION = PREFIX + "labels"


@dataclass(frozen=True)
class LabelPlan:
    """The change to one node's labels. `ours` is the key of each label that our annotation will list."""

    changes: Mapping[str, str | None] = field(default_factory=dict)  # None removes a label
    ours: Sequence[str] = ()

    @property
    def summary(self) -> str:
        described = (f"label {k} removed" if v is None else f"label {k}={v} set" for k, v in self.changes.items())
        return ", ".join(described)

    def applied_to(self, labels: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in {**labels, **self.changes}.items() if value is not None}

    def as_patch(self) -> Json | None:
        note = pack({"labels": list(self.ours)}) if self.ours else None
        return {"metadata": {"labels": dict(self.changes), "annotations": {ANNOTATION: note}}} if self.changes else None


def plan_labels(node: Node, wanted: Mapping[str, str], prune: bool) -> LabelPlan:
    """Return the change that gives the node the wanted labels. `prune` also removes ours that are not wanted."""
    if not wanted and not prune:
        return LabelPlan()
    recorded = [key for key in _recorded_labels(node) if key in node.labels]
    added = {key: value for key, value in wanted.items() if node.labels.get(key) != value}
    removed = dict.fromkeys(key for key in recorded if prune and key not in wanted)
    return LabelPlan({**added, **removed}, sorted({*recorded, *added} - removed.keys()))


def stack_changes(node: Node, labels: Mapping[str, str], fleet: Fleet) -> list[str]:
    """Return the parts of the GPU stack that would leave the node, or replace its driver, under these labels."""
    if not has_gpu(node):
        return []
    drivers = foreign_objects(fleet.operator) if fleet.operator else ()
    moving = (d for d in drivers if may_run_on(spec_of(d), node) != may_run_on(spec_of(d), node, labels))
    running = (ds for ds in fleet.daemonsets if is_essential(ds) and may_run_on(ds.pod_spec, node))
    leaving = (ds for ds in running if not may_run_on(ds.pod_spec, node, labels))
    return [f"the NVIDIADriver {driver.name}" for driver in moving] or [f"the DaemonSet {ds.key}" for ds in leaving]


def _recorded_labels(node: Node) -> list[str]:
    note = node.annotations.get(ANNOTATION)
    return list(unpack(note, Place.on_node(node.name, ANNOTATION), {"labels": [TEXT]})["labels"]) if note else []
