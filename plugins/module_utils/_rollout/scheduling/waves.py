"""Waves and their soak: how many nodes may have a goal just now. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Callable

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Severity, Status
from ..._common.times import format_age, format_timestamp
from ..._config.rollout_options import Allowance, RolloutOptions
from ..goals import Goal
from ..model import NodeView
from ..stored.progress import progress_of
from ..stored.state import Failure, SharedState
from ..work import Rollout
from .others import other_tool

CANARY_ONLY = (Allowance(1),)


@dataclass(frozen=True)
class Audience:
    """The nodes among which a goal's waves are counted."""

    members: frozenset[str]  # all that can soak, but for those in a pool with other waves
    pending: frozenset[str]  # those of them that are planned to get the goal


@dataclass(frozen=True)
class Wave:
    number: int
    size: int  # how many nodes have the goal after this wave
    done: int
    soaks_until: float | None = None


def current_wave(
    goal: Goal,
    audience: Audience,
    taken: Collection[str],
    assumed: Collection[str],
    node: NodeView,
    options: RolloutOptions,
) -> Wave | None:
    """Return the wave that is under way or soaking, or None if no wave limits the goal.

    `taken` are the members that are being worked on or reserved for it, and `assumed` those that a prediction has done.
    """
    verified = progress_of(goal, node.state.progress).verified
    pending, proofs = audience.pending, (each for each in verified.items() if each[0] in audience.members)
    times = sorted(at for name, at in proofs if name not in pending and name not in taken)
    total, size = len(times) + len(pending) + len({*taken, *assumed} - pending), 0
    times += [node.gpu.now] * len(assumed)
    for number, allowance in enumerate(options.waves or CANARY_ONLY, 1):
        size = max(size, allowance.of(total))
        if len(times) < size:
            return Wave(number, size, len(times))
        if (soaked := times[size - 1] + (options.soak or 0)) > node.gpu.now:
            return Wave(number, size, len(times), soaked)
    return None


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
