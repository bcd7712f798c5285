"""What all runs share: who is alive, whether work is paused, and which goals have failed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._common.stored import UnreadableFormat
from ..goals import Goal
from .progress import Progress


@dataclass(frozen=True)
class Failure:
    """A goal that failed on a node. It is stored apart from the node, which an autoscaler may remove."""

    goal: str
    node: str
    run: str
    since: str
    cause: str
    work: str = ""
    drains: int = 0  # how many drains failed in a row, if that was the failure
    code: str = ""

    @property
    def described_goal(self) -> str:
        return Goal.parse(self.goal).described

    def counts_against(self, goal: Goal) -> bool:
        return Goal.parse(self.goal).has_target_of(goal)


@dataclass(frozen=True)
class Rejection:
    """A driver version that was rolled back."""

    version: str
    node: str
    since: str
    cause: str


@dataclass(frozen=True)
class SharedState:
    paused: str | None = None
    live_runs: frozenset[str] = frozenset()
    failures: Sequence[Failure] = ()
    has_dead_leases: bool = False
    rejections: Sequence[Rejection] = ()
    unreadable: Sequence[UnreadableFormat] = ()  # the documents that the other fields leave out
    locked: Mapping[str, str] = field(default_factory=dict)  # the nodes that another tool's lock names, with why
    progress: Sequence[Progress] = ()
    run_starts: Mapping[str, float] = field(default_factory=dict)  # when each live run took its lease

    def whole(self) -> SharedState:
        """Return this state, or raise UnreadableFormat, because no node may be taken on a part of the state."""
        if self.unreadable:
            raise self.unreadable[0]
        return self
