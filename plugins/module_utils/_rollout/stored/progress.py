"""How far each goal has come, for changes that take many runs. It is stored beside the ledger of failures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from ..goals import REBOOT, Goal

MOST_GOALS, MOST_JOBS = 8, 2000  # so that goals which are never completed cannot fill the ConfigMap
MOST_REBOOT_ENTRIES, ENTRIES_PER_GOAL = 6000, 5  # nodes and jobs, and what a reason itself takes up


@dataclass(frozen=True)
class Progress:
    goal: str
    verified: Mapping[str, float] = field(default_factory=dict)  # when, by node
    cohorts: tuple[str, ...] = ()  # in which a node has been verified
    evicted: Mapping[str, float] = field(default_factory=dict)  # when, by the job's name

    @property
    def kind(self) -> str:
        return Goal.parse(self.goal).kind

    @cached_property
    def first_verified(self) -> float:
        """Return when the first node was verified, or infinity if none has been."""
        return min(self.verified.values(), default=math.inf)


def progress_of(goal: Goal, stored: Iterable[Progress]) -> Progress:
    return next((each for each in stored if each.goal == str(goal)), Progress(str(goal)))


def with_verified(stored: Sequence[Progress], node: str, goals: Iterable[Goal], now: float) -> Sequence[Progress]:
    """Note that a node has these goals, and so no longer any other goal of the same kinds. No reboot undoes another."""
    for goal in goals:
        if goal.kind != REBOOT:
            stored = [without_node(each, node) if each.kind == goal.kind else each for each in stored]
        own = progress_of(goal, stored)
        cohorts = tuple(dict.fromkeys((*own.cohorts, goal.cohort)))
        stored = _with(stored, replace(own, verified={**own.verified, node: now}, cohorts=cohorts))
    return stored


def with_evicted(
    stored: Sequence[Progress], jobs: Sequence[str], goals: Iterable[Goal], now: float
) -> Sequence[Progress]:
    """Note the first eviction of each of these jobs for the goals."""
    for goal in goals:
        own = progress_of(goal, stored)
        evicted = {**own.evicted, **{job: now for job in jobs if job not in own.evicted}}
        stored = _with(stored, replace(own, evicted=dict(list(evicted.items())[-MOST_JOBS:])))
    return stored


def evicted_at(job: str, goal: Goal, stored: Iterable[Progress]) -> float | None:
    """Return when the job was evicted for the goal's target, on whichever kind of node."""
    times = (each.evicted[job] for each in stored if job in each.evicted and goal.has_target_of(Goal.parse(each.goal)))
    return min(times, default=None)


def without_node(progress: Progress, node: str) -> Progress:
    return replace(progress, verified={name: at for name, at in progress.verified.items() if name != node})


def _with(stored: Sequence[Progress], newer: Progress) -> Sequence[Progress]:
    others = [each for each in stored if each.goal != newer.goal and (each.verified or each.evicted)]
    newest_first = [newer, *reversed(others)]
    reboots = [each for each in newest_first if each.kind == REBOOT]
    sizes = accumulate(ENTRIES_PER_GOAL + len(each.verified) + len(each.evicted) for each in reboots)
    fitting = max(1, sum(size <= MOST_REBOOT_ENTRIES for size in sizes))
    kept = reboots[:fitting] + [each for each in newest_first if each.kind != REBOOT][:MOST_GOALS]
    return [each for each in reversed(newest_first) if each in kept]
