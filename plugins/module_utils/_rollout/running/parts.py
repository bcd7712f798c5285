"""The parts of the engine that a run builds once."""

from __future__ import annotations

from dataclasses import dataclass

from ..._common.outcome import Outcome
from ..interfaces import Clock, Cluster
from ..stored.marks import Marks
from ..visiting.claim import Claimer
from ..work import Rollout
from .journal import Journal
from .observe import Observer


@dataclass(frozen=True)
class Engine:
    """What all the visits of a run share."""

    rollout: Rollout
    cluster: Cluster
    clock: Clock
    observer: Observer
    claimer: Claimer
    marks: Marks
    journal: Journal
    outcome: Outcome
