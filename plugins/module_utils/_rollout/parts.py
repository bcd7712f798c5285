"""The parts of the engine that a run builds once."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.outcome import Outcome
from .claim import Claimer
from .interfaces import Clock, Cluster
from .journal import Journal
from .marks import Marks
from .observe import Observer
from .work import Rollout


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
