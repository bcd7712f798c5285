"""The patches that put a record on a node or take it off, together with the cordon and the marks that go with it.

While a node has a record, annotations keep autoscalers from removing it, and a held node has a taint besides its
cordon. A second annotation lists what we added, so that only that is removed, also after an older release or a person
has removed the record.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..._common.outcome import Change, Finding, Severity
from ..._common.stored import HELD_TAINT, PREFIX, TEXT_OR_NULL, Place, UnreadableFormat, pack, unpack
from ..._common.text import listed
from ..._gpu.labels import DEPLOY, UPGRADE_STATE
from ..._gpu.operands import is_essential
from ..._gpu.placement.tolerations import HELD, has_held_taint, not_tolerating
from ..._kube.objects import DaemonSet, Json, Node
from .record import ANNOTATION, Phase, Record, readable_record

ADDED = PREFIX + "added"
AGAINST_AUTOSCALERS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
STEERING = "status-taint.cluster-autoscaler.kubernetes.io/gpuops-fleet-pending"  # steering.py explains it


@dataclass(frozen=True)
class Marks:
    daemonsets: Sequence[DaemonSet] | None = ()  # of every namespace; None if they could not be read

    def recording(self, node: Node, record: Record) -> Json:
        """Return the patch that writes a record. It repeats the cordon, so no record is written on an open node."""
        added = added_to(node)
        missing = {key: node.annotations.get(key) for key in AGAINST_AUTOSCALERS if node.annotations.get(key) != "true"}
        annotations = {ANNOTATION: record.as_text()}
        if added is not None:
            annotations.update(dict.fromkeys(missing, "true"), **{ADDED: pack({"annotations": {**added, **missing}})})
        taints = _taints(node, self._gets_taint(node, record))
        return {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True, **taints}}

    def replacing(self, node: Node, record: Record, after: Record | None) -> Json:
        """Return the patch that replaces a record. With no record after it, our cordon and marks go too."""
        return self.recording(node, after) if after else releasing(node, record.was_cordoned)

    def _gets_taint(self, node: Node, record: Record) -> bool:
        """Return whether the node is to have the hold's taint, which outlasts another tool's uncordon.

        Operands that do not tolerate the taint cannot restart under it. That is accepted only while nothing is being
        done to the node, and only under someone else's cordon, which is likely to be lifted.
        """
        if self.daemonsets is not None and not self._not_tolerating(node):
            return bool(record.holds) and (record.phase is Phase.HELD or has_held_taint(node))
        return record.phase is Phase.HELD and record.was_cordoned and not _needs_new_operands(node)

    def unprotected_hold(self, node: Node) -> Finding | None:
        """Return a warning if only the cordon keeps a held node closed, for a node that another tool may uncordon."""
        intolerant, record = self._not_tolerating(node), readable_record(node)
        was_cordoned = record.was_cordoned if record else node.cordoned
        if not intolerant or (was_cordoned and not _needs_new_operands(node)):
            return None
        message = (
            "Another tool or person is at work on it, and may lift the cordon despite our hold. "
            f"The hold has no taint, because {listed(each.name for each in intolerant)} would not tolerate {HELD}."
        )
        remedy = f"Check the cordon when that work ends. Holds get the taint once those tolerate {HELD_TAINT}."
        return Finding("hold-unprotected", Severity.WARNING, node.name, message, remedy)

    def _not_tolerating(self, node: Node) -> list[DaemonSet]:
        return not_tolerating(filter(is_essential, self.daemonsets or ()), node, HELD)


def releasing(node: Node, stays_cordoned: bool) -> Json:
    """Return the patch that removes the record and our marks. A mark that someone else has changed since is left."""
    added = added_to(node)
    earlier = {key: value for key, value in (added or {}).items() if node.annotations.get(key) == "true"}
    annotations = {ANNOTATION: None, **earlier, **({} if added is None else {ADDED: None})}
    spec = {"unschedulable": stays_cordoned or None, **_taints(node, is_tainted=False)}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def read_added(node: Node) -> dict[str, str | None]:
    """Return the annotations that we set, each with its earlier value. Raises UnreadableFormat."""
    if ADDED not in node.annotations:
        return {}
    place = Place.on_node(node.name, ADDED)
    return dict(unpack(node.annotations[ADDED], place, {"annotations": {"*": TEXT_OR_NULL}})["annotations"])


def added_to(node: Node) -> dict[str, str | None] | None:
    """Return what `read_added` does, or None if that list cannot be read. The diagnosis then reports it."""
    with suppress(UnreadableFormat):
        return read_added(node)
    return None


def has_leftover_marks(node: Node) -> bool:
    has_list = ADDED in node.annotations and added_to(node) is not None
    return ANNOTATION not in node.annotations and (has_list or has_held_taint(node))


def with_metadata(patch: Json, field: str, entries: Mapping[str, str]) -> Json:
    """Return the patch with further labels or annotations."""
    metadata = patch["metadata"]
    return {**patch, "metadata": {**metadata, field: {**metadata.get(field, {}), **entries}}} if entries else patch


def patched(node: Node, patch: Json) -> Node:
    """Return the node as a merge patch of its labels, annotations, cordon and taints leaves it."""

    def merged(field: str) -> dict[str, str]:
        entries = {**getattr(node, field), **patch.get("metadata", {}).get(field, {})}
        return {key: value for key, value in entries.items() if value is not None}

    spec = patch.get("spec", {})
    cordoned, taints = bool(spec.get("unschedulable", node.cordoned)), spec.get("taints", node.taints)
    return replace(node, labels=merged("labels"), annotations=merged("annotations"), cordoned=cordoned, taints=taints)


def change_of(node: Node, patch: Json) -> Change:
    """Return the diff of one of these patches."""

    def side(shown: Node) -> Json:
        record = readable_record(shown)
        return {"cordoned": shown.cordoned, **({"rollout": record.state} if record else {})}

    return Change(f"node {node.name}", side(node), side(patched(node, patch)))


def without_held_taint(node: Node) -> Json | None:
    return {"spec": _taints(node, is_tainted=False)} if has_held_taint(node) else None


def _needs_new_operands(node: Node) -> bool:
    """Return whether one of NVIDIA's managers or its upgrade controller would wait for pods that a new taint keeps off.

    The controller also takes held nodes, so its label is enough.
    """
    is_paused = any(key.startswith(DEPLOY) and "paused-for-" in value for key, value in node.labels.items())
    return UPGRADE_STATE in node.labels or (is_paused and not has_held_taint(node))


def steering_run(node: Node) -> str | None:
    """Return the id of the run that steers pods away from the node, if one does."""
    return next((taint.get("value", "") for taint in node.taints if taint["key"] == STEERING), None)


def steered_by(node: Node, run: str | None) -> Json:
    """Return the patch that sets the steering taint for a run, or removes it."""
    others = [taint for taint in node.taints if taint["key"] != STEERING]
    own = [{"key": STEERING, "value": run, "effect": "PreferNoSchedule"}] if run else []
    return {"spec": {"taints": [*others, *own]}}


def _taints(node: Node, is_tainted: bool) -> Json:
    """Return the part of a patch that sets or removes the hold's taint. The steering taint goes in either case."""
    if has_held_taint(node) == is_tainted and steering_run(node) is None:
        return {}
    others = [taint for taint in node.taints if taint["key"] not in (HELD_TAINT, STEERING)]
    return {"taints": [*others, HELD.to_api()] if is_tainted else others}
