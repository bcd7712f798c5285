"""Writing and lifting reservations."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.times import format_timestamp
from ..._gpu.labels import has_gpu
from ..planning.updates import RecordUpdate
from ..scheduling.budget import Usage
from ..scheduling.candidate import Candidate
from ..stored.marks import change_of
from ..stored.record import Phase, Record, readable_record
from ..visiting.recorder import patch_once_if_unchanged
from .parts import Engine

MOST_JOBS = 8  # that a reservation names


def reservation_for(member: Candidate, usage: Usage) -> Record | None:
    """Return the record that reserves the node, or None if it has that already.

    A reservation keeps its time and its jobs when the goal or the settings change.
    """
    earlier, goals, batch = member.node.record, member.plan.goals, member.plan.batch
    first = Record(Phase.RESERVED, "", "", "", format_timestamp(member.node.gpu.now), was_cordoned=False)
    first = replace(first, jobs=tuple(job.name for job in member.shared_jobs[:MOST_JOBS]))
    if earlier and not member.options.reserves:  # it is another run's to keep up
        return None
    record = replace(
        (earlier or first).working_on(goals[0], goals),
        rack=batch.key if batch and batch.is_rack else "",
        counts_idle_gpus=usage.counts_idle_gpus(member.options),
    )
    return None if record == earlier else record


def lifting(record: Record) -> RecordUpdate:
    return RecordUpdate(record, None, Code.RESERVATION_LIFTED, "its reservation is lifted")


def still_reserved(record: Record, why: str) -> NodeResult:
    return NodeResult.of(Status.SKIPPED, Code.RESERVED, f"reserved since {record.since}, because {why}")


def write_reservations(engine: Engine, wanted: Sequence[tuple[Candidate, Record]], counted: Collection[str]) -> None:
    """Write the records under the lease for claims, unless another run has taken a node besides the `counted` ones."""
    cluster = engine.cluster
    cluster.require_permissions([member for member, _ in wanted])
    cluster.announce_run()
    written = 0
    with cluster.claim_lease() as is_held:
        if is_held and all(node.name in counted for node in cluster.read_cordoned_nodes() if has_gpu(node)):
            written = sum(1 for _ in takewhile(lambda each: is_held() and _write(engine, *each), wanted))
    engine.claimer.note_attempt(is_stuck=not written, name=wanted[0][0].name)


def _write(engine: Engine, member: Candidate, record: Record) -> bool:
    seen = member.node.node
    patch = engine.marks.recording(seen, record)
    written = patch_once_if_unchanged(engine.cluster, seen, patch)
    if written is None or readable_record(written) != record:
        return False
    engine.outcome.changed = True
    engine.outcome.diff.append(change_of(seen, patch))
    if not member.is_reserved:
        text = f"reserved for {record.described_goal}"
        engine.journal.say(member.name, text)
        engine.cluster.record_event(written, record, text)
    return True
