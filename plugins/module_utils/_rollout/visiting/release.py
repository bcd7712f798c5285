"""What remains on a node when it is released: other people's holds, and a cordon that was there before ours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._common.codes import Code
from ..._common.outcome import OK, Finding, NodeResult, Reason, Severity, Status
from ..._common.stored import UnreadableFormat
from ..._kube.objects import Json, Node
from ..model import Action, ReturnRequest, repairs_hardware
from ..scheduling.others import other_controller
from ..stored.marks import Marks, has_leftover_marks, releasing
from ..stored.record import QUARANTINE, Record, record_of

AFTER_WORK = ReturnRequest(holds=(), expects_others=True, keeps_reservation=True)  # it lifts only our own cordon


@dataclass(frozen=True)
class Release:
    after: Record | None  # other people's holds
    stays_cordoned: bool

    def patch_for(self, node: Node, marks: Marks) -> Json:
        return marks.recording(node, self.after) if self.after else releasing(node, self.stays_cordoned)

    def finding(self, name: str) -> Finding | None:
        """Return a warning if the node stays out of service."""
        if not self.stays_cordoned:
            return None
        command = f"ansible-playbook gpuops.fleet.uncordon -e gpu_fleet_nodes={name}"
        remedy = f"When that is over, run: {command}{'' if self.after else ' -e gpu_fleet_lift_any_cordon=true'}"
        if self.after and self.after.is_reservation:
            remedy = "The next converge gives it that driver, and opens it."
        return Finding("still-cordoned", Severity.WARNING, name, f"It stays out of service: {self._why}.", remedy)

    def result(self, name: str) -> NodeResult:
        """Return the result for the person who asked for the node."""
        text = f"released, but {self._why}" if self.stays_cordoned else "returned to service"
        return NodeResult.of(Status.CHANGED, Code.RELEASED, text, self.finding(name))

    def after_rollout(self, name: str) -> NodeResult:
        """Return what a rollout says about a node that it leaves closed. It adds no status."""
        if self.after is None:
            return NodeResult.noting(self.finding(name))
        if self.after.is_reservation:
            return OK
        reason = Reason(Code.ON_HOLD, f"it stays cordoned, because it is {self.after.state}")
        warning = NodeResult.noting(self.finding(name) if self.after.is_quarantined else None)
        return NodeResult(Status.OK, reasons=(reason,)).merged_with(warning)

    @property
    def _why(self) -> str:
        if self.after and self.after.is_reservation:
            return f"it is reserved, since its rack {self.after.rack} has another driver"
        return (
            f"it is also held: {', '.join(self.after.holds)}" if self.after else "someone else had cordoned it earlier"
        )


def after_work(performed: Sequence[Action]) -> ReturnRequest:
    return replace(AFTER_WORK, holds=(QUARANTINE,)) if repairs_hardware(performed) else AFTER_WORK


def plan_release(node: Node, request: ReturnRequest) -> Release | NodeResult:
    """Return what releasing the node comes to, or a result if that would change nothing or is not allowed."""
    try:
        record = record_of(node)
    except UnreadableFormat as error:
        return NodeResult.of(Status.BLOCKED, Code.STATE_UNREADABLE, str(error))
    is_foreign = record.was_cordoned and not request.forgets_foreign_cordon if record else node.cordoned
    lifts_foreign = is_foreign and request.lifts_any_cordon
    if lifts_foreign and (tool := other_controller(node, for_a_person=True)):
        return NodeResult.of(Status.BLOCKED, Code.OTHER_TOOL, f"not uncordoned: {tool}")
    if record is None and not lifts_foreign and not has_leftover_marks(node):
        refused = NodeResult.of(
            Status.BLOCKED, Code.FOREIGN_CORDON, "its cordon is someone else's; lift_any_cordon lifts it"
        )
        return refused if is_foreign and not request.expects_others else OK
    after = None
    if record:
        holds = tuple(hold for hold in record.holds if hold not in request.holds)
        after = replace(record, holds=holds, was_cordoned=is_foreign).finished()
        after = after or (record.former_reservation() if request.keeps_reservation else None)
    release = Release(after, stays_cordoned=after is not None or (is_foreign and not lifts_foreign))
    is_unchanged = after is not None and after == record and node.cordoned
    return NodeResult.noting(release.finding(node.name)) if is_unchanged else release
