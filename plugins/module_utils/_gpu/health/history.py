"""The node annotation that remembers a node's recent faults.

The signs of a fault vanish when the device plugin restarts, and nothing else shows that a fault keeps coming back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..._common import stored
from ..._common.text import shortened
from ..._common.times import DAY, format_timestamp, parse_timestamp
from ..._kube.objects import Node
from .signs import Hardware, Remedy

ANNOTATION = stored.PREFIX + "faults"
WEEK, MOST_IN_A_WEEK, MOST_KEPT = 7 * DAY, 2, 5
LONGEST_EVIDENCE = 500
SHAPE: stored.Shape = {
    "since": stored.TIME,
    "evidence": stored.TEXT,
    "needs": stored.one_of(*(remedy.value for remedy in Remedy)),
    "boot_id": stored.TEXT,
    "was_reset": stored.BOOLEAN,
}


@dataclass(frozen=True)
class Fault:
    """One occasion on which the node was quarantined."""

    since: str
    evidence: str
    needs: Remedy
    boot_id: str
    was_reset: bool = False

    def was_rebooted(self, node: Node) -> bool:
        return node.boot_id != self.boot_id


def read_faults(node: Node) -> list[Fault]:
    """Return the faults of the week up to the latest, the oldest first. Raises UnreadableFormat."""
    if ANNOTATION not in node.annotations:
        return []
    place = stored.Place.on_node(node.name, ANNOTATION)
    entries = stored.unpack(node.annotations[ANNOTATION], place, {"faults": [SHAPE]})["faults"]
    return [Fault(**stored.known_fields(Fault, {**entry, "needs": Remedy(entry["needs"])})) for entry in entries]


def with_new_fault(node: Node, hardware: Hardware, now: float) -> dict[str, str]:
    """Return the annotation with one more fault. Raises UnreadableFormat."""
    recent = [fault for fault in read_faults(node) if now - parse_timestamp(fault.since) < WEEK]
    evidence = shortened(" ".join(hardware.evidence), LONGEST_EVIDENCE)
    return as_annotation([*recent, Fault(format_timestamp(now), evidence, hardware.remedy, node.boot_id)])


def as_annotation(faults: Sequence[Fault]) -> dict[str, str]:
    return {ANNOTATION: stored.pack({"faults": list(map(asdict, faults[-MOST_KEPT:]))})}
