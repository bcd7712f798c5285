"""What every operation is given: the cluster's client, check mode, the progress line and the outcome to fill in."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Callable

from .._common.outcome import Outcome
from .._gpu.supply.declared import DeclaredGpus
from .._kube.api.client import Client
from .reader import ClusterReader

ANNOUNCE_EVERY = 30  # seconds between progress lines during a wait


@dataclass
class Context:
    connect: Callable[[], Client]
    check_mode: bool = False
    progress: Callable[[str], None] = lambda line: None
    abandoned: Callable[[], bool] = lambda: False  # whether the playbook has gone
    outcome: Outcome = field(default_factory=Outcome)
    declared: DeclaredGpus = field(default_factory=DeclaredGpus)
    deep_health: bool = False

    @cached_property
    def client(self) -> Client:
        """Connect at first use, so that bad input is refused without a cluster."""
        return self.connect()

    @cached_property
    def reader(self) -> ClusterReader:
        return ClusterReader(self.client, self.deep_health)
