"""Waves: how many nodes may have a goal just now, and until when the last wave soaks. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ..._config.rollout_options import Allowance, RolloutOptions
from ..goals import Goal
from ..model import NodeView
from ..stored.progress import progress_of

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
