"""The state of one visit to a node, and the commands that move a visit on. `advance.py` chooses the next command."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Union

from ..._common.codes import Code
from ..._common.outcome import OK, Finding, NodeResult
from ..._config.rollout_options import AcceptanceTest, RolloutOptions
from ..._kube.pods import Pod
from ..._kube.workloads.jobs import NO_JOBS, Jobs
from ..goals import Goal
from ..model import Action, NodePlan, Retarget, Wait
from ..stored.record import Record
from .acceptance import acceptance_test_of
from .release import Release
from .verify import Baseline


class Stage(Enum):
    DRAINING = auto()  # before each action; after the first there is usually nothing to evict
    APPLYING = auto()
    VERIFYING = auto()
    TESTING = auto()  # between two verifications


@dataclass
class Evictions:
    """What a visit's drain has done so far."""

    evicted: dict[str, Pod] = field(default_factory=dict)  # by UID
    refusals: dict[str, str] = field(default_factory=dict)  # why a pod has to stay, by UID
    known: set[str] = field(default_factory=set)  # the UIDs of the pods that were there at the first eviction
    retry_at: float = 0
    last_occupied: float = 0  # when the node last had a pod that must go
    holders: list[Pod] = field(default_factory=list)  # GPU users that no eviction removes
    jobs: Jobs = NO_JOBS  # to which the pods belonged when the node was claimed


@dataclass
class Visit:
    """What a run remembers of a node while it works on that node. Times are on the monotonic clock."""

    plan: NodePlan
    options: RolloutOptions
    earlier: Record | None  # the record that the node had before this visit
    baseline: Baseline
    is_claimed: bool = False
    holds: tuple[str, ...] = ()  # those that the node had when it was claimed
    stage: Stage = Stage.VERIFYING
    limit: float = 0  # how long the stage may last
    deadline: float = 0
    has_task: bool = False  # evictions or an action are under way on a thread
    todo: tuple[Action, ...] = ()
    performed: tuple[Action, ...] = ()
    declined: set[Goal] = field(default_factory=set)  # goals that this visit will not take up
    evictions: Evictions = field(default_factory=Evictions)
    forced: list[Pod] = field(default_factory=list)
    restored_at: list[float] = field(default_factory=list)  # when the cordon was put back
    has_lifted_taint: bool = False
    has_jobs: bool = True  # until its pods have been seen without any; only kept up for a rack
    test_pod: Pod | None = None  # while the acceptance test runs
    is_tested: bool = False  # since the latest action
    test_result: NodeResult = OK  # of the latest test that did not fail
    has_left_work: bool = False  # the node may need more than this visit gives it, so it is planned again afterwards

    @property
    def test(self) -> AcceptanceTest:
        return acceptance_test_of(self.options)

    @property
    def has_changed_node(self) -> bool:
        """Return whether this run answers for a change to the node: its own, or one that it took over."""
        return bool(self.performed) or (self.is_claimed and not self.plan.returning)

    @property
    def applied_goals(self) -> tuple[Goal, ...]:
        """Return the goals that this visit performed, or else those that the run before it had reached."""
        if self.performed or not self.earlier:
            return tuple(action.goal for action in self.performed)
        goals, current = self.earlier.all_goals, Goal.parse(self.earlier.goal)
        return goals[: goals.index(current) + 1] if current in goals else (current,)

    @property
    def name(self) -> str:
        return self.plan.node

    @property
    def goals(self) -> tuple[Goal, ...]:
        return tuple(action.goal for action in (*self.performed, *self.todo))

    @property
    def is_untouched(self) -> bool:
        """Return whether the visit came to change the node and has not begun, so that it can simply be given back."""
        return bool(self.plan.actions) and not self.performed

    def begin(self, stage: Stage, now: float, limit: float) -> None:
        self.stage, self.limit, self.deadline = stage, limit, now + limit


@dataclass(frozen=True)
class RestoreCordon:
    forgets_foreign_cordon: bool = False


@dataclass(frozen=True)
class LiftTaint:
    """Take the hold's taint off a node that is being returned, so that its operands can start."""


@dataclass(frozen=True)
class Evict:
    pods: tuple[Pod, ...]


@dataclass(frozen=True)
class ForceDelete:
    pods: tuple[Pod, ...]


@dataclass(frozen=True)
class Perform:
    """The node is drained: begin the next action."""

    holders: tuple[Pod, ...]


@dataclass(frozen=True)
class Proceed:
    """The last action is done: make sure that the node is still drained for the next."""


@dataclass(frozen=True)
class Extend:
    """Ask the scheduler whether these further actions may join the visit."""

    plan: NodePlan
    awaited: str | None  # what the node lacks without them; None if it could be released


@dataclass(frozen=True)
class StartTest:
    """The node is verified: launch the pod of the acceptance test."""


@dataclass(frozen=True)
class EndTest:
    pod: Pod | None  # if it has finished
    problem: str = ""  # why it will not


@dataclass(frozen=True)
class RemoveLeftovers:
    """Delete the test or reboot pods of a run that has died."""

    pods: tuple[Pod, ...]


@dataclass(frozen=True)
class Drop:
    """Leave the next action out, and go on with the others."""


@dataclass(frozen=True)
class Stop:
    """Begin no further action. An untouched node is given back, and a changed one is verified."""

    result: NodeResult
    plans_again: bool = False  # the reason concerns this plan, so another plan may follow


@dataclass(frozen=True)
class Leave:
    """End a visit that has changed nothing, and put the node's earlier record back."""

    result: NodeResult
    plans_again: bool = False


@dataclass(frozen=True)
class FailDrain:
    code: Code
    cause: str


@dataclass(frozen=True)
class FailNode:
    code: Code
    cause: str
    goals: tuple[Goal, ...]  # that the failure counts against
    finding: Finding | None = None
    is_final: bool = False  # it says nothing about the GPUs, so no heavier action follows


@dataclass(frozen=True)
class Lose:
    """End the visit with no write to the node: it is gone, or another run or tool has it."""

    result: NodeResult
    goals: tuple[Goal, ...] = ()  # that the loss counts against
    excused: tuple[Goal, ...] = ()  # that a further loss would count against


Command = Union[
    Wait,
    RestoreCordon,
    LiftTaint,
    Evict,
    ForceDelete,
    Perform,
    Retarget,
    Proceed,
    Extend,
    StartTest,
    EndTest,
    RemoveLeftovers,
    Drop,
    Stop,
    Leave,
    FailDrain,
    FailNode,
    Lose,
    Release,
]
