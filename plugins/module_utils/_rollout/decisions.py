"""What can be decided about one node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Union

from .._common.codes import Code
from .._common.outcome import Change, Finding, NodeResult, Severity, Status
from .._config.rollout_options import RolloutOptions
from .._gpu.census import gpus_now
from .._kube.objects import Json, Node
from .drain import DrainPlan, names
from .ledger import Failure
from .others import has_foreign_cordon
from .record import Phase, Record, patched
from .work import Need


@dataclass(frozen=True)
class Task:
    """Claim the node. With no need, a dead run's work on it only has to be verified."""

    node: Node
    options: RolloutOptions
    need: Need | None
    record: Record | None = None
    setback: Failure | None = None  # an earlier drain for this goal timed out

    @property
    def goal(self) -> str:
        return self.need.goal if self.need else self.record.goal if self.record else ""

    @property
    def cohort(self) -> str:
        """The work that one canary stands for."""
        return f"{self.goal} {self.need.platform}".rstrip() if self.need else self.goal

    @property
    def hold(self) -> str | None:
        return self.need.hold if self.need else None

    @property
    def is_repair(self) -> bool:
        return (self.record is not None and self.record.applied) or (self.need is not None and self.need.is_repair)

    def first_record(self, work: str, run: str, since: str) -> Record:
        earlier = self.record
        if earlier is None:
            return Record(
                Phase.DRAINING, work, self.goal, run, since, has_foreign_cordon(self.node), gpus=gpus_now(self.node)
            )
        claimed = replace(earlier, phase=Phase.DRAINING if self.need else Phase.VERIFYING, run=run, since=since)
        if self.hold:  # it is out of service already, and what happened to it must not be forgotten
            return claimed.holding([self.hold])
        repeats = bool(self.need) and earlier.in_progress and earlier.goal == self.goal
        attempts = earlier.attempts + 1 if repeats else 1 if self.need else earlier.attempts
        return replace(claimed, work=work if self.need else earlier.work, goal=self.goal, cause="", attempts=attempts)

    def given_back(self, record: Record) -> Record | None:
        """What remains of a claim under which nothing was applied. Holds that others added meanwhile stand."""
        earlier = self.record
        if earlier is None:
            return record.finished()
        return replace(
            earlier, holds=tuple(hold for hold in record.holds if hold != self.hold or hold in earlier.holds)
        )

    def changes(self, drained: DrainPlan | None) -> list[Change]:
        if self.need is None or drained is None:
            return []
        change, evicted = self.need.change, sorted(pod.key for pod in drained.to_evict)
        return [replace(change, after={**change.after, "evicted": evicted}) if evicted else change]

    def done(self, drained: DrainPlan | None) -> NodeResult:
        if self.need is None or drained is None:
            return NodeResult.of(
                Status.CHANGED, Code.RELEASED, f"{self.goal}, which an interrupted run began, verified"
            )
        evicted = f", evicting {names(drained.to_evict)}" if drained.to_evict else ""
        return NodeResult.of(
            Status.CHANGED, Code.DRIVER_REPLACED, self.need.summary + evicted, holders_finding(self.node.name, drained)
        )


def holders_finding(node: str, plan: DrainPlan) -> Finding | None:
    message = f"No drain can remove {names(plan.holders)}, which may keep a GPU and its driver busy."
    remedy = "Give its DaemonSet a nodeSelector on an nvidia.com/gpu.deploy.* label, or keep it off the node."
    return Finding("daemonset-holds-gpu", Severity.WARNING, node, message, remedy) if plan.holders else None


@dataclass(frozen=True)
class Tidy:
    """Settle an earlier run's record, before anything else is decided about the node."""

    node: Node
    record: Record
    after: Record | None  # if one stands, its cordon is put back
    reason: str
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def patch(self) -> Json:
        patch = self.record.patch_to(self.after)
        return {**patch, "metadata": {**patch["metadata"], "labels": dict(self.labels)}}

    @property
    def node_after(self) -> Node:
        return patched(self.node, self.patch)

    @property
    def change(self) -> Change:
        return record_change(self.node, self.record, self.node_after, self.after)


def record_change(node: Node, record: Record | None, node_after: Node, record_after: Record | None) -> Change:
    def side(cordoned: bool, shown: Record | None) -> Json:
        return {"cordoned": cordoned, **({"rollout": shown.state} if shown else {})}

    return Change(f"node {node.name}", side(node.cordoned, record), side(node_after.cordoned, record_after))


@dataclass(frozen=True)
class Taken:
    """A live run is working on it."""

    reason: str


Decision = Union[NodeResult, Task, Tidy, Taken]
