"""Finds the nodes that have broken while their wave soaks. Each counts as a failure of the goal. Pure."""

from __future__ import annotations

from collections.abc import Collection
from typing import Callable

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Severity, Status
from ..._common.times import format_age, format_timestamp
from ..model import NodeView
from ..stored.state import Failure, SharedState
from ..work import Rollout
from .others import other_tool


def broken_while_soaking(
    state: SharedState,
    view: Callable[[str], NodeView | None],
    rollout: Rollout,
    run: str,
    now: float,
    among: Collection[str] | None = None,
) -> list[Failure]:
    """Return a failure for each node that has broken since its wave, unless a later wave has followed its soak."""
    failures = []
    kinds = {work.kind for work in rollout.works}
    for progress in (each for each in state.progress if each.kind in kinds):
        latest = max(progress.verified.values(), default=0)
        for name, at in progress.verified.items():
            is_selected = name in rollout.targets and (among is None or name in among)
            soak = rollout.targets[name].rollout.soak if is_selected else None
            if soak and latest < at + soak and (node := view(name)) and _is_broken(node):
                cause = f"it broke within {format_age(now - at)} of being verified: {node.diagnosis}"
                since, code = format_timestamp(now), Code.SOAK_FAILED.value
                failures.append(Failure(progress.goal, name, run, since, cause, progress.kind, code=code))
    return failures


def soak_result(failure: Failure) -> NodeResult:
    return NodeResult.of(Status.FAILED, Code.SOAK_FAILED, f"{failure.described_goal} failed ({failure.cause})")


def _is_broken(node: NodeView) -> bool:
    found = node.diagnosis
    has_fault = found is not None and not found.is_transient and found.finding.severity is not Severity.INFO
    return has_fault and node.record is None and not other_tool(node)
