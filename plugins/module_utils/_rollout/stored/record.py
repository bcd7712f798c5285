"""The annotation that says what is being done to a node, and by which run. With it any later run can carry on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum
from functools import lru_cache

from ..._common.stored import (
    BOOLEAN,
    COUNT,
    FORMAT,
    ROLLOUT,
    ROLLOUT_FORMAT,
    TEXT,
    TIME,
    Place,
    Shape,
    UnreadableFormat,
    known_fields,
    one_of,
    pack,
    unpack,
)
from ..._common.times import parse_timestamp
from ..._kube.objects import Node
from ..goals import HARDWARE, REBOOT, SHARING, Goal

ANNOTATION = ROLLOUT
QUARANTINE = "quarantined for a GPU fault"  # the reason of a hold
KINDS_OF_FORMAT_2 = (SHARING, HARDWARE, REBOOT)


class Phase(str, Enum):
    RESERVED = "reserved"
    DRAINING = "draining"
    APPLYING = "applying"
    VERIFYING = "verifying"
    FAILED = "failed"
    HELD = "held"


SHAPE: dict[str, Shape] = {
    "phase": one_of(*(phase.value for phase in Phase)),
    "work": TEXT,
    "goal": TEXT,
    "run": TEXT,
    "since": TIME,
    "was_cordoned": BOOLEAN,
    "applied": BOOLEAN,
    "cause": TEXT,
    "holds?": [TEXT],
    "attempts?": COUNT,
    "gpus?": COUNT,
    "goals?": [TEXT],
    "reserved_for?": TEXT,
    "batch?": TEXT,
    "rack?": TEXT,
    "jobs?": [TEXT],
    "counts_idle_gpus?": BOOLEAN,
    "boot_id?": TEXT,
    "failed_test?": BOOLEAN,
}


@dataclass(frozen=True)
class Record:
    """What is being done to a node.

    `work` and `goal` name the visit's current action, so that a release which does not know `goals` can finish it.
    """

    phase: Phase
    work: str
    goal: str
    run: str
    since: str
    was_cordoned: bool  # by someone else, before any run of ours came
    applied: bool = False  # something may have changed, so the node must be verified before it returns
    cause: str = ""  # why the goal failed
    holds: tuple[str, ...] = ()  # the reasons for which people keep the node out of service; they outlast any work
    attempts: int = 1  # runs in a row that took the node for this goal
    gpus: int = 0  # how many GPUs the node had when we came, if known; as many must come back
    goals: tuple[str, ...] = ()  # if there are several: all those of the visit, or all those that failed
    reserved_for: str = ""  # the goal of a reservation that a quarantine has replaced, and that follows the repair
    # The following need format 2, as a reservation and KINDS_OF_FORMAT_2 do. An older release leaves the node alone.
    batch: str = ""  # the nodes with the same batch take one of max_parallel together
    rack: str = ""  # as label=value, since the label may vanish during the work
    jobs: tuple[str, ...] = ()  # that ran here when the node was reserved; a visit keeps them if they have ended
    counts_idle_gpus: bool = False  # the reservation takes only the node's idle GPUs from max_unavailable
    boot_id: str = ""  # that the node had when its reboot was ordered
    failed_test: bool = False  # the node may look healthy, but only a person's request gets it tested again

    @property
    def is_reservation(self) -> bool:
        """Return whether the node is only closed to new pods. A reservation belongs to no run."""
        return self.phase is Phase.RESERVED

    @property
    def is_quarantined(self) -> bool:
        return QUARANTINE in self.holds

    def awaits_reboot(self, node: Node) -> bool:
        """Return whether a reboot was ordered and has not shown, so that the node may go down at any moment."""
        return bool(self.boot_id) and self.boot_id == node.boot_id

    def reboots_done(self, node: Node) -> list[Goal]:
        """Return the reboots that were ordered under this record, if the node's boot ID shows that they happened."""
        has_booted = self.boot_id and not self.awaits_reboot(node)
        return [goal for goal in self.all_goals if goal.kind == REBOOT] if has_booted else []

    @property
    def moment(self) -> float:
        return parse_timestamp(self.since)

    @property
    def in_progress(self) -> bool:
        return self.phase not in (Phase.RESERVED, Phase.FAILED, Phase.HELD)

    def is_with_other_run(self, live_runs: Collection[str], own_run: str) -> bool:
        """Return whether a live run other than `own_run` is working on the node."""
        return self.in_progress and self.run != own_run and self.run in live_runs

    @property
    def activity(self) -> str:
        """Return what the record's run is doing to the node, as a clause for messages."""
        return f"run {self.run} is {self.phase.value} it for {self.described_goal}"

    @property
    def described_goal(self) -> str:
        return Goal.parse(self.goal).described

    @property
    def state(self) -> str:
        if self.phase is Phase.HELD:
            return f"held: {', '.join(self.holds)}"
        return f"{self.described_goal}: {self.phase.value}"

    @property
    def all_goals(self) -> tuple[Goal, ...]:
        return tuple(map(Goal.parse, self.goals or (self.goal,)))

    @property
    def unverified(self) -> dict[str, str]:
        """Return the goals that may have broken the node, by kind of work."""
        failed = {} if self.in_progress else {Goal.parse(goal).kind: goal for goal in self.goals}
        return {**failed, self.work: self.goal} if self.applied else {}

    def working_on(self, goal: Goal, goals: Sequence[Goal]) -> Record:
        texts = tuple(dict.fromkeys(map(str, goals)))
        return replace(self, work=goal.kind, goal=str(goal), goals=texts if len(texts) > 1 else ())

    def holding(self, reasons: Iterable[str]) -> Record:
        """Return the record with further holds. Work in progress goes on, and ends in the hold."""
        holds = tuple(dict.fromkeys((*self.holds, *reasons)))
        return replace(self, holds=holds, phase=self.phase if self.in_progress else Phase.HELD)

    def as_reservation(self) -> Record:
        return replace(self._without_work(), phase=Phase.RESERVED, run="", gpus=0)

    def former_reservation(self) -> Record | None:
        """Return the reservation that a quarantine has replaced, if there was one."""
        if not self.reserved_for:
            return None
        return replace(self.as_reservation(), holds=(), reserved_for="").working_on(Goal.parse(self.reserved_for), ())

    def finished(self) -> Record | None:
        """Return what remains of the record once the node needs nothing more from us."""
        return replace(self._without_work(), phase=Phase.HELD, goals=(), jobs=()) if self.holds else None

    def _without_work(self) -> Record:
        return replace(self, applied=False, cause="", attempts=1, batch="", boot_id="", failed_test=False)

    def as_text(self) -> str:
        """Return the annotation's value. An optional field is left out while it has its default."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        content = {f.name: value for f, value in values.items() if f.name in SHAPE or value != f.default}
        has_newer_kind = any(goal.kind in KINDS_OF_FORMAT_2 for goal in self.all_goals)
        is_newer = self.is_reservation or self.batch or self.rack or self.boot_id or self.failed_test or has_newer_kind
        return pack(content, ROLLOUT_FORMAT if is_newer else FORMAT)


def record_of(node: Node) -> Record | None:
    """Return the node's record. Raises UnreadableFormat for a record that this version must leave alone."""
    return _parse(node.name, node.annotations[ANNOTATION]) if ANNOTATION in node.annotations else None


def readable_record(node: Node) -> Record | None:
    try:
        return record_of(node)
    except UnreadableFormat:
        return None


@lru_cache(maxsize=8192)  # more than a cluster has nodes, since each pass asks for every record in turn
def _parse(node: str, text: str) -> Record:
    content = unpack(text, Place.on_node(node, ANNOTATION), SHAPE, ROLLOUT_FORMAT)
    content.update(
        {name: tuple(content.get(name, ())) for name in ("holds", "goals", "jobs")}, phase=Phase(content["phase"])
    )
    return Record(**known_fields(Record, content))
