"""Waves: how many nodes may have a goal just now, and until when the last wave soaks. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass

from ..._common.text import listed
from ..._config.rollout_options import Allowance, RolloutOptions
from ..goals import Goal

CANARY_ONLY = (Allowance(1),)


@dataclass(frozen=True, eq=False)
class Audience:
    """The nodes among which a goal's waves are counted."""

    members: frozenset[str]  # all that can soak, but for those in a pool with other waves
    pending: frozenset[str]  # the nodes that are planned to get the goal


@dataclass(frozen=True)
class Wave:
    number: int
    free_places: int
    soaks_until: float | None = None


class WaveCount:
    """Counts the members of an audience that are getting a goal or have it.

    `Usage` tells it of each node that changes, so that the question for one node does not go through all the others.
    """

    def __init__(self, goal: Goal, audience: Audience, counts_reserved: bool) -> None:
        self.goal, self.audience, self.counts_reserved = goal, audience, counts_reserved
        self.taken: set[str] = set()  # being worked on, or reserved
        self.assumed: set[str] = set()  # done in a prediction
        self._unplanned: set[str] = set()  # those of both sets that are not pending
        self._times: tuple[Mapping[str, float], list[float]] | None = None  # with the stored times that they are from
        self._listed = ""

    def copy(self) -> WaveCount:
        twin = copy(self)
        twin.taken, twin.assumed, twin._unplanned = set(self.taken), set(self.assumed), set(self._unplanned)
        return twin

    def update(self, name: str, under_way: tuple[Goal, ...], done: tuple[Goal, ...]) -> None:
        """Count a node by the goals that it is getting, and by those that a prediction has given it."""
        if name not in self.audience.members:
            return
        is_taken, is_assumed = self.goal.is_among(under_way), self.goal.is_among(done)
        self._listed = ""
        _put(self.taken, name, is_taken)
        _put(self.assumed, name, is_assumed)
        if name not in self.audience.pending:
            _put(self._unplanned, name, is_taken or is_assumed)
            self._times = None

    def current_wave(
        self, name: str, verified: Mapping[str, float], options: RolloutOptions, now: float
    ) -> Wave | None:
        """Return the wave that is under way or soaking, as a pending node sees it. None means that no wave is left."""
        times = self._times_of_proofs(verified)
        done, total = len(times) + len(self.assumed), len(times) + len(self.audience.pending) + len(self._unplanned)
        taken_by_others, size = len(self.taken) - (name in self.taken), 0
        for number, allowance in enumerate(options.waves or CANARY_ONLY, 1):
            size = max(size, allowance.of(total))
            if done < size:
                return Wave(number, size - done - taken_by_others)
            completed = times[size - 1] if size <= len(times) else now
            if (soaked := completed + (options.soak or 0)) > now:
                return Wave(number, 0, soaked)
        return None

    def listed_without(self, name: str) -> str:
        """List the taken members for a message to one node."""
        if name in self.taken:
            return listed(sorted(self.taken - {name}))
        self._listed = self._listed or listed(sorted(self.taken))
        return self._listed

    def _times_of_proofs(self, verified: Mapping[str, float]) -> list[float]:
        """Return when each member was verified, the earliest first. A member that needs the goal again is left out."""
        if self._times is None or self._times[0] is not verified:
            names = (verified.keys() & self.audience.members) - self.audience.pending - self.taken if verified else ()
            self._times = verified, sorted(verified[name] for name in names)
        return self._times[1]


def _put(names: set[str], name: str, is_member: bool) -> None:
    if is_member:
        names.add(name)
    else:
        names.discard(name)
