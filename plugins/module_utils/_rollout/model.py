"""The engine's data: what it is asked to do, what it sees of a node, and what it plans. All of it is plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Union

from .._common.codes import Code
from .._common.outcome import Change, Finding, NodeResult
from .._config.rollout_options import DrainOptions
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import GpuNode
from .._gpu.occupants import Occupants
from .._kube.objects import Json, Node
from .goals import HARDWARE, Goal
from .stored.record import Record, readable_record
from .stored.state import Failure, SharedState


@dataclass(frozen=True)
class NodeView:
    """Everything that decisions about one node may depend on, as seen at one moment."""

    gpu: GpuNode
    diagnosis: Diagnosis | None
    state: SharedState
    occupants: Occupants | None = None  # its pods of every namespace, where they have been read
    heartbeats: int | None = None  # renewals of its kubelet's lease that we have seen; None if it has no lease

    @property
    def name(self) -> str:
        return self.gpu.name

    @property
    def node(self) -> Node:
        return self.gpu.node

    @property
    def record(self) -> Record | None:
        return readable_record(self.gpu.node)

    def with_node(self, node: Node) -> NodeView:
        return replace(self, gpu=replace(self.gpu, node=node))

    def assuming_repaired(self) -> NodeView:
        return replace(self, gpu=replace(self.gpu, planned_repair=True), diagnosis=None)


@dataclass(frozen=True)
class Action:
    """One change to a drained node."""

    goal: Goal
    code: Code  # and `summary` are the node's result once the change is verified
    summary: str
    change: Change
    timeout: float
    args: Json = field(default_factory=dict)  # what the work must remember between planning and checking
    is_repair: bool = False  # the node's GPUs do not work without this action
    follows_repair: bool = False  # it was planned on the assumption that an earlier action repairs the node
    uses_exec: bool = False
    reboots: bool = False  # it reboots the node, so every pod must go first
    may_need_reboot: bool = False  # if it fails, so the permission for one is tested before it begins
    hold: str | None = None  # nothing is applied: the drained node stays out of service, for this reason
    precedes: str = ""  # a kind of work whose action must come after this one, although its turn is earlier
    declared_at: float | None = None  # since when the node has needed it, where the cluster shows that


@dataclass(frozen=True)
class ReturnRequest:
    """A person's request to return a node to service."""

    holds: tuple[str, ...]  # the holds to lift; one that is laid later stands
    lifts_any_cordon: bool = False
    forgets_foreign_cordon: bool = False  # someone has lifted the cordon that we found, so it is not put back
    expects_others: bool = False  # other people's holds and cordons are no failure
    keeps_reservation: bool = False  # one that a quarantine has replaced is put back
    verify: bool = True
    timeout: float = 0


@dataclass(frozen=True)
class Membership:
    """A node's batch: the nodes that go out together, as one of `max_parallel`."""

    key: str  # a job's name, or a rack's label and value
    is_rack: bool = False
    is_indivisible: bool = False  # all its members are claimed before any is drained


@dataclass(frozen=True)
class NodePlan:
    """What one visit does to a node. With no actions, the visit only verifies the node and releases it."""

    node: str
    uid: str
    actions: tuple[Action, ...] = ()
    resumed: tuple[Action, ...] = ()  # what an interrupted run performed, and this visit must still check
    needs_claim: bool = True  # false where the node stays under its record until one write releases it
    failed_drain: Failure | None = None  # an earlier drain of this node for the same goal
    returning: ReturnRequest | None = None
    left: tuple[NodeResult, ...] = ()  # why other declared changes are not among the actions
    batch: Membership | None = None
    is_overdue: bool = False  # drain.evict_after has passed, so its jobs are evicted

    @property
    def goals(self) -> tuple[Goal, ...]:
        return tuple(action.goal for action in self.actions)

    @property
    def hold(self) -> str | None:
        return next((action.hold for action in self.actions if action.hold), None)

    @property
    def is_repair(self) -> bool:
        """Return whether the visit should make room, by bringing back a node that is out of service."""
        return not self.actions or self.actions[0].is_repair


def repairs_hardware(actions: Sequence[Action]) -> bool:
    """Return whether these actions end a quarantine, once they are verified."""
    return any(action.goal.kind == HARDWARE for action in actions)


def drain_for(actions: Sequence[Action], options: DrainOptions) -> DrainOptions:
    """Return the drain's options for these actions.

    A reboot ends every pod, so its drain covers all pods. `is_widened` then keeps sparing the jobs that use no GPU.
    """
    widens = options.scope != "all" and any(action.reboots for action in actions)
    return replace(options, scope="all", is_widened=True) if widens else options


def without(actions: Sequence[Action], dropped: Action) -> tuple[Action, ...]:
    """Return the actions that can still be performed when one of them is dropped."""
    was_first = actions[0] == dropped and not dropped.follows_repair
    return tuple(action for action in actions if action != dropped and not (was_first and action.follows_repair))


@dataclass(frozen=True)
class Run:
    """What one run knows of itself."""

    id: str
    started: float
    proven: frozenset[Goal] = frozenset()  # the goals that this run has verified on a node
    visiting: Mapping[str, tuple[Goal, ...]] = field(default_factory=dict)  # by node
    is_stopped: bool = False  # its playbook has gone
    idle_shares: Mapping[str, float] = field(default_factory=dict)  # of the GPUs of each reserved node
    batches: Mapping[str, str] = field(default_factory=dict)  # the indivisible batch of each visit, in their order
    busy: frozenset[str] = frozenset()  # the visited nodes of racks that have not been seen free of jobs
    broken_batches: frozenset[str] = frozenset()  # which have lost a member that was still untouched
    lost: frozenset[Goal] = frozenset()  # the goals whose canary was removed, without that counting as a failure
    evicted_from: frozenset[str] = frozenset()  # the nodes from which this run's earlier visits evicted pods
    assumes_success: bool = False  # as a prediction does


@dataclass(frozen=True)
class Done:
    """The action has had its effect, or the node is verified."""


@dataclass(frozen=True)
class Wait:
    """The outcome is not known yet."""

    awaited: str
    is_for_others: bool = False  # the time does not count against this node's own limit


@dataclass(frozen=True)
class Fail:
    """The action or the verification has failed, and waiting would not change that."""

    cause: str
    finding: Finding | None = None


@dataclass(frozen=True)
class Retarget:
    """The declared state changed while the action was performed, and the node got this in its place."""

    action: Action


Verdict = Union[Done, Wait, Fail]
