"""Single writes that settle what an earlier run left on a node. They need no claim, and take no node out of service."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._gpu.mig.manager import left_paused
from ..._kube.objects import Json, Node
from ..stored.marks import Marks, has_leftover_marks, releasing, steering_run, with_metadata
from ..stored.record import ANNOTATION, Phase, Record, readable_record


@dataclass(frozen=True)
class RecordUpdate:
    record: Record | None
    after: Record | None  # if a record stays, so does the cordon
    code: Code
    text: str
    labels: Mapping[str, str] = field(default_factory=dict)
    is_verification: bool = False  # in a prediction, the write that would end a visit that only verifies

    @property
    def result(self) -> NodeResult:
        return NodeResult.of(Status.CHANGED, self.code, self.text)

    def patch_for(self, node: Node, marks: Marks) -> Json:
        patch = marks.replacing(node, self.record, self.after) if self.record else releasing(node, node.cordoned)
        return with_metadata(patch, "labels", self.labels)


def settle_first(node: Node, live_runs: Collection[str]) -> RecordUpdate | None:
    """Return the update that must come before the node is judged: our leftover marks, or operands left paused."""
    if has_leftover_marks(node):
        return RecordUpdate(None, None, Code.MARKS_REMOVED, "our leftover annotations and taints removed")
    if (run := steering_run(node)) is not None and run not in live_runs and ANNOTATION not in node.annotations:
        return RecordUpdate(None, None, Code.MARKS_REMOVED, f"the taint of run {run} removed, since that run ended")
    if (record := readable_record(node)) and (paused := left_paused(node)):
        text = f"operands resumed: run {record.run} ended with them paused"
        return RecordUpdate(record, record, Code.OPERANDS_RESUMED, text, paused)
    return None


def settle_untouched(node: Node) -> RecordUpdate | None:
    """Return the update for a node whose run died before it had changed anything."""
    record = readable_record(node)
    if record and record.holds and (record.phase is Phase.DRAINING or not record.applied):
        text = f"back under its hold: run {record.run} ended"
        return RecordUpdate(record, replace(record, phase=Phase.HELD), Code.HELD, text)
    if record and not record.applied and record.rack and not record.was_cordoned:
        text = f"reserved with its rack: run {record.run} ended"
        return RecordUpdate(record, record.as_reservation(), Code.RESERVED, text)
    if record and not record.applied:
        text = f"released: run {record.run} ended before it had changed anything"
        return RecordUpdate(record, None, Code.RELEASED, text)
    return None


def restore_cordon(node: Node) -> RecordUpdate | None:
    """Return the update for a node that has a record but no cordon. NVIDIA's driver manager lifts any cordon."""
    if node.cordoned or not (record := readable_record(node)):
        return None
    if record.is_reservation:
        why = f"it is reserved for {record.described_goal}"
    elif record.phase is Phase.HELD:
        why = f"it is {record.state}"
    else:
        why = f"it has not been verified since {record.described_goal}"
    return RecordUpdate(record, record, Code.CORDON_RESTORED, f"cordoned again: {why}")


def give_up(record: Record) -> RecordUpdate:
    """Return the update for a node on which run after run has died."""
    cause = f"{record.attempts} runs in a row ended before it was done"
    failed = replace(record, phase=Phase.FAILED, cause=cause, goals=())
    return RecordUpdate(record, failed, Code.ACTION_FAILED, f"given up: {cause}")
