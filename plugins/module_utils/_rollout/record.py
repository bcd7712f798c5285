"""The annotation that says what is being done to a node, and by which run. With it any later run can carry on."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace
from enum import Enum

from .._common.stored import PREFIX, UnreadableFormat, pack, unpack
from .._kube.objects import Json, Node

ANNOTATION = PREFIX + "rollout"


class Phase(str, Enum):
    DRAINING = "draining"
    APPLYING = "applying"
    VERIFYING = "verifying"
    FAILED = "failed"


@dataclass(frozen=True)
class Record:
    phase: Phase
    work: str  # which kind: driver or mig
    goal: str
    run: str
    since: str
    was_cordoned: bool  # by someone else, before any run of ours came
    applied: bool = False  # something may have changed, so the node must be verified before it returns
    cause: str = ""

    @property
    def in_progress(self) -> bool:
        return self.phase is not Phase.FAILED

    def as_patch(self) -> Json:
        """Every step repeats the cordon, so a record never stands on a node that takes new pods."""
        return {"metadata": {"annotations": {ANNOTATION: pack(asdict(self))}}, "spec": {"unschedulable": True}}

    def release_patch(self) -> Json:
        return {"metadata": {"annotations": {ANNOTATION: None}}, "spec": {"unschedulable": self.was_cordoned or None}}

    def released(self, node: Node) -> Node:
        """The node as `release_patch` leaves it."""
        annotations = {key: value for key, value in node.annotations.items() if key != ANNOTATION}
        return replace(node, annotations=annotations, cordoned=self.was_cordoned)


def record_of(node: Node) -> Record | None:
    """Raises UnreadableFormat for a record that this version must leave alone."""
    if ANNOTATION not in node.annotations:
        return None
    where, names = f"The annotation {ANNOTATION}", [field.name for field in fields(Record)]
    content = unpack(node.annotations[ANNOTATION], where, *names)
    try:
        return Record(**{**{name: content[name] for name in names}, "phase": Phase(content["phase"])})
    except ValueError:
        raise UnreadableFormat(where) from None


def readable_record(node: Node) -> Record | None:
    try:
        return record_of(node)
    except UnreadableFormat:
        return None
