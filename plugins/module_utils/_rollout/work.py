"""What a kind of disruptive work tells the engine, and the request that joins kinds of work into a rollout."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Callable, Protocol

from .._common.outcome import Finding, NodeResult
from .._config.settings import NodeSettings
from .._gpu.diagnosis.causes import Cause
from .._gpu.fleet import GpuNode
from .._gpu.health.signs import Hardware
from .._kube.objects import Json
from .._kube.pods import Pod
from .deletions import DeletionAllowance
from .goals import Goal
from .model import Action, Done, NodeView, Retarget, ReturnRequest, Verdict


class ActionFailed(Exception):
    """Raised by `Work.perform` when the action cannot succeed."""

    def __init__(self, cause: str, finding: Finding | None = None) -> None:
        super().__init__(cause)
        self.finding = finding


class ClaimedNode(Protocol):
    """What `Work.perform` may do to a node that is cordoned and drained."""

    at_start: GpuNode  # from the fresh read on which the action began

    def read(self) -> GpuNode:
        """Return the node as the API server has it now."""

    def read_pods(self) -> Sequence[Pod]:
        """Return the node's pods of every namespace."""

    def patch(self, patch: Json) -> None:
        """Write to the node, provided that this run still has it."""

    def delete(self, pod: Pod) -> None:
        """Delete an operand's pod, so that its DaemonSet makes a new one."""

    def reboot(self, image: str, boot_id: str) -> None:
        """Reboot the node through a pod, unless its boot ID is no longer this one. Raises ActionFailed."""

    def time_left(self) -> float:
        """Return the seconds until the action's deadline."""

    def wait(self, missing: Callable[[GpuNode], str | None]) -> GpuNode:
        """Wait until a fresh read shows nothing missing. Raises ActionFailed at the deadline."""


class Work:
    """A kind of disruptive work. It keeps nothing between calls: what it must remember is in `Action.args`.

    The defaults suit a work that has nothing to add to the engine's drain and verification.
    """

    kind = ""
    cures: Collection[Cause] = ()  # the diagnoses under which it may follow another action in the same visit

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        """Return the node's action, or a result that says why it gets none. None means that nothing is declared."""
        raise NotImplementedError

    def is_current(self, action: Action, node: NodeView) -> bool:
        """Return whether the action's goal is still the one that is declared for the node."""
        return True

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        """Make the change. This must be safe to repeat, because a run can be killed anywhere in it."""

    def check(self, action: Action, node: NodeView) -> Verdict | Retarget:
        """Return whether the action has had its effect. The verifier judges the node's GPUs."""
        return Done()

    def escalate(self, action: Action, node: NodeView, cause: str) -> dict[str, str] | None:
        """Return the annotations with which `plan` gives a heavier action to a held node, after this one has failed.

        None means that the failure is final.
        """
        return None

    def resume(self, goal: Goal, node: NodeView) -> Action | None:
        """Return the action to check for a goal that an interrupted run performed, if the diagnosis is not enough."""
        return None

    def annotations(self, node: NodeView) -> dict[str, str]:
        """Return what to note on a node that this work has changed, once the node is verified."""
        return {}

    def is_reached(self, node: NodeView) -> bool:
        """Return whether a node for which `plan` found nothing to do has all that is declared for it."""
        return True


@dataclass(frozen=True)
class Rollout:
    """What the engine is asked to do."""

    works: Sequence[Work]  # in the order in which a node gets their actions
    targets: Mapping[str, NodeSettings]
    started: float
    deletions: DeletionAllowance
    returns: Mapping[str, ReturnRequest] = field(default_factory=dict)  # the targets that a person asks back
    # By kind of work, the nodes for which this rollout knows all that is declared. It may lift their reservations.
    decides: Mapping[str, Collection[str]] = field(default_factory=dict)
    faulty: Collection[str] = ()  # the targets that are to be quarantined, if `verdict_of` still finds a fault
    verdict_of: Callable[[GpuNode], Hardware] = field(default_factory=lambda: lambda node: Hardware())
    only_quarantines: bool = False  # no node is planned or visited

    @cached_property
    def spans_runs(self) -> bool:
        return any(own.rollout.spans_runs for own in self.targets.values())

    def shows_fault(self, node: NodeView) -> bool:
        return node.diagnosis is not None and self.verdict_of(node.gpu).is_faulty

    def lacks_quarantine(self, node: NodeView) -> bool:
        """Return whether the node shows a fault that is to be quarantined, and that is not stored yet."""
        is_wanted = self.targets[node.name].rollout.on_gpu_fault != "report"
        return is_wanted and not (node.record and node.record.is_quarantined) and self.shows_fault(node)

    def work_for(self, goal: Goal) -> Work:
        return next((work for work in self.works if work.kind == goal.kind), Work())
