"""How far and how fast disruptive work may go."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from .._common.times import format_duration, format_timestamp
from .._gpu.occupants import RUNTIME_CLASSES
from .._kube.selectors import Selector
from .approval import Approval

REBOOT_IMAGE = "busybox:1.37.0"


@dataclass(frozen=True)
class Allowance:
    """A number of nodes, or a percentage of the GPU nodes."""

    amount: float
    is_percentage: bool = False

    def of(self, total: int) -> int:
        return math.ceil(total * self.amount / 100 if self.is_percentage else self.amount)

    def __str__(self) -> str:
        return f"{self.amount:g}" + ("%" if self.is_percentage else "")


@dataclass(frozen=True)
class EvictAfter:
    """A moment, or the seconds since a node was reserved."""

    seconds: float
    is_duration: bool

    def moment(self, reserved_at: float) -> float:
        return reserved_at + self.seconds if self.is_duration else self.seconds

    def __str__(self) -> str:
        return format_duration(self.seconds) if self.is_duration else format_timestamp(self.seconds)


@dataclass(frozen=True)
class AcceptanceTest:
    """A pod that a node must run successfully before it serves again. With no image, there is no test."""

    image: str = ""
    command: tuple[str, ...] = ()
    timeout: float = 1800
    preset: str = ""

    def __str__(self) -> str:
        return self.preset or self.image or "none"


@dataclass(frozen=True)
class DrainOptions:
    scope: str = "gpu"
    busy: str = "skip"
    timeout: float = 600
    force: bool = False
    delete_emptydir_data: bool = False
    ignore_do_not_disrupt: bool = False
    ignore_daemonsets: bool = False
    disable_eviction: bool = False
    skip_wait_for_delete_timeout: float | None = None
    runtime_classes: tuple[str, ...] = RUNTIME_CLASSES
    extra_selector: Selector | None = None
    evict_after: EvictAfter | None = None
    evict_services: bool = False
    is_overdue: bool = False  # evict_after has passed for this node's job
    is_widened: bool = False  # the scope is all only because of a reboot, so jobs without a GPU count as jobs
    shared_memory_is_data: bool = False  # as it is to kubectl; only for predicting a drain that is not ours
    approval: Approval | None = None  # the saved plan that the run keeps to

    @property
    def evicts_jobs(self) -> bool:
        return self.busy == "evict" or self.is_overdue


@dataclass(frozen=True)
class RolloutOptions:
    max_parallel: int = 1
    max_unavailable: Allowance = field(default=Allowance(25, is_percentage=True))
    max_failures: int = 0
    retry_failed: bool = False
    node_timeout: float | None = None
    start_within: float | None = None
    start_before: str | None = None
    max_reserved: Allowance | None = None
    batch_by: str | None = None
    waves: tuple[Allowance, ...] | None = None
    soak: float | None = None
    on_gpu_fault: str = "report"
    max_quarantined: Allowance = field(default=Allowance(10, is_percentage=True))
    reboot_method: str = "none"
    reboot_image: str = REBOOT_IMAGE
    acceptance_test: AcceptanceTest | None = None
    drain: DrainOptions = field(default_factory=DrainOptions)
    is_named: bool = False  # the task lists this very node, so it may be changed under a hold
    retry_own: bool = False  # like retry_failed, but other nodes' failures stand

    @property
    def approval(self) -> Approval | None:
        return self.drain.approval

    @property
    def retries(self) -> bool:
        return self.retry_failed or self.retry_own

    @property
    def reserves(self) -> bool:
        return self.drain.busy == "reserve"

    @property
    def batches_jobs(self) -> bool:
        return self.batch_by == "job" or (self.batch_by is None and self.reserves)

    @property
    def rack_label(self) -> str | None:
        return None if self.batch_by in ("job", "node") else self.batch_by

    @property
    def has_waves(self) -> bool:
        return bool(self.waves or self.soak)

    @property
    def spans_runs(self) -> bool:
        """Return whether a change is expected to take many runs, so that its progress must be stored."""
        return self.reserves or self.batches_jobs or self.has_waves
