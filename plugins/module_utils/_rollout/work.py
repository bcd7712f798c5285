"""What a kind of disruptive work tells the engine: is it needed, can it work, apply it, is it done."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Protocol

from .._common.outcome import Change, Finding, NodeResult
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import GpuNode
from .._kube.client import Client
from .._kube.objects import Json


@dataclass(frozen=True)
class Need:
    goal: str  # the same in every run that wants the same thing; failures are counted by it
    summary: str
    change: Change
    timeout: float
    is_repair: bool = False  # the node's GPUs do not work as it is
    platform: str = ""  # each has a canary of its own
    uses_exec: bool = False
    hold: str | None = None  # nothing is applied: the drained node stays out of service, for this reason


class NodeFailure(Exception):
    """The work on one node cannot succeed."""

    def __init__(self, cause: str, finding: Finding | None = None) -> None:
        super().__init__(cause)
        self.finding = finding


class Hands(Protocol):
    """What the engine lends to `Work.apply`, on a node that is cordoned and drained."""

    client: Client

    def look(self) -> GpuNode:
        """The node as the API server has it now."""

    def patch_node(self, patch: Json) -> None:
        """Write to the node, provided that it is still ours."""

    def time_left(self) -> float:
        """Until the node's deadline."""

    def wait(self, missing: Callable[[GpuNode], str | None]) -> GpuNode:
        """Wait until a fresh look shows nothing missing, holding the cordon. Fails the node at its deadline."""


class Work(Protocol):
    name: str

    def assess(self, node: GpuNode, diagnosis: Diagnosis | None) -> Need | NodeResult:
        """Writes nothing. A result means that there is nothing to do, or nothing that could work."""

    def apply(self, hands: Hands) -> None:
        """Must be safe to repeat: a run may be killed anywhere in it."""

    def missing(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        """What the goal still lacks, besides working GPUs. Raises NodeFailure where waiting is no use."""

    def conclude(self, hands: Hands, node: GpuNode) -> None:
        """The node is verified, and about to be released."""
