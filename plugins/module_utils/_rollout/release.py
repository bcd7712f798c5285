"""Deciding what a person's request to return a node to service comes to. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from .._common.codes import Code
from .._common.outcome import OK, Change, Finding, NodeResult, Severity, Status
from .._common.stored import UnreadableFormat
from .._kube.objects import Json, Node
from .decisions import record_change
from .others import other_controller
from .record import Record, patched, record_of


@dataclass(frozen=True)
class Release:
    record: Record | None
    after: Record | None  # other people's holds
    patch: Json
    result: NodeResult
    change: Change


def plan_release(
    node: Node, lifted: Collection[str], lift_any_cordon: bool, expects_others: bool
) -> Release | NodeResult:
    """Holds that are not `lifted` stand. Unless others are expected, being unable to do anything is a failure."""
    try:
        record = record_of(node)
    except UnreadableFormat as error:
        return NodeResult.of(Status.BLOCKED, Code.STATE_UNREADABLE, str(error))
    foreign = record.was_cordoned if record else node.cordoned
    lifts_foreign = foreign and lift_any_cordon
    if lifts_foreign and (busy := other_controller(node, for_a_person=True)):
        return NodeResult.of(Status.BLOCKED, Code.OTHER_TOOL, f"not uncordoned: {busy}")
    if record is None and not lifts_foreign:
        refused = NodeResult.of(
            Status.BLOCKED, Code.FOREIGN_CORDON, "its cordon is someone else's; lift_any_cordon lifts it"
        )
        return refused if foreign and not expects_others else OK
    others = tuple(hold for hold in record.holds if hold not in lifted) if record else ()
    after = replace(record, holds=others).finished() if record else None
    patch = record.patch_to(after) if record else {"metadata": {"annotations": {}}}
    if after is None:
        patch["spec"] = {"unschedulable": (foreign and not lifts_foreign) or None}
    released = patched(node, patch)
    if released == node:
        return NodeResult(Status.OK, finding=_result(node, others).finding)
    return Release(record, after, patch, _result(released, others), record_change(node, record, released, after))


def _result(released: Node, other_holds: tuple[str, ...]) -> NodeResult:
    if not released.cordoned:
        return NodeResult.of(Status.CHANGED, Code.RELEASED, "returned to service")
    why = f"it is also held: {', '.join(other_holds)}" if other_holds else "it was cordoned before we came"
    remedy = "Uncordon it again when that is over." if other_holds else "lift_any_cordon lifts that cordon too."
    finding = Finding("still-cordoned", Severity.WARNING, released.name, f"It stays out of service: {why}.", remedy)
    return NodeResult.of(Status.CHANGED, Code.RELEASED, f"released, but {why}", finding)
