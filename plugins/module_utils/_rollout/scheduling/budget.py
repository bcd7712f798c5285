"""Which nodes are out of service, in progress or failed. Counted over the whole cluster, whoever took them."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterable, Mapping, MutableMapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Callable, TypeVar, cast

from ..._common.text import listed
from ..._config.rollout_options import RolloutOptions
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.drivers.versions import target_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import has_gpu
from ..._gpu.supply.state import Supply, supply_of
from ..._kube.objects import Node
from ..goals import DRIVER, Goal
from ..model import NodePlan, repairs_hardware
from ..stored.record import ANNOTATION, Phase, Record, readable_record
from ..stored.state import Failure, SharedState
from .waves import Audience, WaveCount

T = TypeVar("T")


def failures_of(name: str, record: Record) -> list[Failure]:
    """Return the failures that a failed node's record stands for."""
    return [
        Failure(goal, name, record.run, record.since, record.cause, work) for work, goal in record.unverified.items()
    ]


def jobs_that_ended(earlier: Record | None, plan: NodePlan) -> tuple[str, ...]:
    """Return the jobs that a reserved node waited for, if the node starts because they have ended.

    A claim keeps them in the node's record, so that overlapping runs agree on which nodes belong to an ended job.
    """
    is_after_jobs = plan.batch is not None and not plan.batch.is_indivisible and not plan.hold
    return earlier.jobs if earlier and earlier.counts_idle_gpus and is_after_jobs else ()


def why_out(node: Node, fleet: Fleet) -> str | None:
    """Return why a node is out of service. A node whose supply of GPUs we cannot see counts as serving.

    So does a reserved node, since its jobs go on. `Usage.reserved` counts it.
    """
    record = readable_record(node)
    is_reserved = record is not None and record.is_reservation
    if ANNOTATION in node.annotations and not is_reserved:
        return (record.state if record.phase is Phase.HELD else record.phase.value) if record else "in a rollout"
    if not node.ready:
        return "not Ready"
    if node.cordoned and not is_reserved:
        return "cordoned"
    gpu = fleet.node_from(node, fleet.pods.get(node.name, ()), fleet.operator, fleet.now)
    return "offers no GPU" if supply_of(gpu) is Supply.OUT else None


def _with_declared_driver(record: Record, node: GpuNode) -> tuple[Goal, ...]:
    """Return the record's goals, and the declared driver if the node is to get another.

    A new driver pod has the template of the moment, whichever version the record names.
    """
    goals, declared = record.all_goals, target_of(node)
    if declared and any(goal.kind == DRIVER and goal.target != declared.version for goal in goals):
        return (*goals, Goal(DRIVER, declared.version, declared.revision))
    return goals


@dataclass(frozen=True)
class Reserved:
    goals: tuple[Goal, ...]
    cost: float  # in nodes, against max_unavailable


class Reservations(UserDict[str, Reserved]):
    """The reserved nodes by name, with the sum of their costs."""

    cost = 0.0

    def __setitem__(self, name: str, reserved: Reserved) -> None:
        self.pop(name, None)
        self.data[name], self.cost = reserved, self.cost + reserved.cost

    def __delitem__(self, name: str) -> None:
        self.cost -= self.data.pop(name).cost

    def copy(self) -> Reservations:
        return Reservations(self)  # UserDict's own would add each cost to the copied sum


@dataclass
class Usage:
    """The nodes that use up the budget. Change the nodes only through the methods, which keep the running counts true.

    The scheduler asks about every planned node in every round, so no question may go through the whole fleet.
    """

    total: int  # GPU nodes
    out: dict[str, str]  # why, by node
    in_progress: dict[str, tuple[Goal, ...]]  # the nodes that live runs have, with their goals
    unverified: dict[str, tuple[Goal, ...]]  # the nodes that a dead run changed, with their goals
    failures: list[Failure]
    reserved: Reservations = field(default_factory=Reservations)
    batches: dict[str, str] = field(default_factory=dict)  # of the nodes in progress that have one
    claimed: set[str] = field(default_factory=set)  # the nodes whose records showed a live run when counted
    ended_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by node in progress; see jobs_that_ended
    done: dict[str, tuple[Goal, ...]] = field(default_factory=dict)  # the nodes that a prediction has finished
    _batch_members: dict[str, frozenset[str]] = field(default_factory=dict, init=False)
    _wave_counts: dict[tuple[Goal, Audience, bool], WaveCount] = field(default_factory=dict, init=False)
    _answers: dict[object, Any] = field(default_factory=dict, init=False)  # see `cached`

    @classmethod
    def count(cls, fleet: Fleet, state: SharedState, idle_shares: Mapping[str, float] | None = None) -> Usage:
        """Count the fleet. A reserved node counts whole, unless its record allows less and `idle_shares` has it."""
        gpu_nodes = [node for node in fleet.nodes.values() if has_gpu(node)]
        usage = cls(len(gpu_nodes), {}, {}, {}, list(state.failures))
        usage.out = {node.name: why for node in gpu_nodes if (why := why_out(node, fleet))}
        for name, record in ((name, readable_record(node)) for name, node in fleet.nodes.items()):
            if record and record.is_reservation:
                cost = (idle_shares or {}).get(name, 1) if record.counts_idle_gpus else 1
                usage.reserve(fleet.nodes[name], record.all_goals, cost)
            elif record and record.in_progress and record.run in state.live_runs:
                usage._join_batch(name, record.batch)
                usage.claimed.add(name)
                usage.ended_jobs.update({name: record.jobs} if record.jobs else {})
                usage.in_progress[name] = _with_declared_driver(record, fleet.gpu_node(name))
            elif record and record.in_progress and record.applied:
                node = fleet.gpu_node(name)
                keeps_its_pod = has_outdated_pod(node)
                usage.unverified[name] = record.all_goals if keeps_its_pod else _with_declared_driver(record, node)
            elif record and record.phase is Phase.FAILED:
                usage.failures += failures_of(name, record)
        return usage

    def copy(self) -> Usage:
        twin = copy(self)
        vars(twin).update({name: copy(value) for name, value in vars(self).items()})
        twin._wave_counts = {key: count.copy() for key, count in self._wave_counts.items()}
        return twin

    def take(self, node: Node, plan: NodePlan) -> None:
        """Count a node as claimed for this plan."""
        if has_gpu(node):
            self.out[node.name] = Phase.DRAINING.value
        self.in_progress[node.name] = plan.goals or self.unverified.get(node.name, ())
        self._remove(node.name, self.unverified, self.reserved)
        self._join_batch(node.name, plan.batch.key if plan.batch else "")
        if jobs := jobs_that_ended(readable_record(node), plan):
            self.ended_jobs[node.name] = jobs
        self._note_change(node.name)

    def reserve(self, node: Node, goals: tuple[Goal, ...], cost: float) -> None:
        self.reserved[node.name] = Reserved(goals, cost if has_gpu(node) and node.name not in self.out else 0)
        self._note_change(node.name)

    def unreserve(self, names: Iterable[str]) -> None:
        for name in names:
            self._remove(name, self.reserved)

    def leave_uncounted(self, names: Iterable[str]) -> dict[str, str]:
        """Stop counting these nodes as out of service. Return what `count_again` needs to undo that."""
        self._answers.clear()
        return {name: self.out.pop(name) for name in names if name in self.out}

    def count_again(self, out: Mapping[str, str]) -> None:
        self._answers.clear()
        self.out.update(out)

    def expect_done(self, node: Node, plan: NodePlan) -> None:
        """Count as if the plan had been carried out and verified."""
        self.expect_back([node])
        if (record := readable_record(node)) and record.is_quarantined and repairs_hardware(plan.actions):
            self._remove(node.name, self.out)
        self.unreserve([node.name])
        self.done[node.name] = plan.goals
        self._join_batch(node.name, plan.batch.key if plan.batch else "")
        self._update_waves(node.name)

    def expect_back(self, nodes: Iterable[Node]) -> None:
        """Count as if the work on these nodes had ended well. A hold, and someone else's cordon, outlast that work."""
        for node in list(nodes):
            record = readable_record(node)
            if not (record.was_cordoned or record.holds if record else node.cordoned):
                self._remove(node.name, self.out)
            self._remove(node.name, self.in_progress, self.ended_jobs, self.unverified)

    def cached(self, question: Callable[[Usage], T]) -> T:
        """Return the answer to a question about the nodes that are out, reserved or in progress.

        The answer is kept until one of those changes, because every waiting node asks the same questions.
        """
        if question not in self._answers:
            self._answers[question] = question(self)
        return cast(T, self._answers[question])

    def members_of_batch(self, key: str) -> frozenset[str]:
        return self._batch_members.get(key, frozenset())

    def wave_count(self, goal: Goal, audience: Audience, counts_reserved: bool) -> WaveCount:
        if (key := (goal, audience, counts_reserved)) not in self._wave_counts:
            self._wave_counts[key] = WaveCount(*key)
            for name in {*self.unverified, *self.in_progress, *self.reserved, *self.done}:
                self._update(self._wave_counts[key], name)
        return self._wave_counts[key]

    def counts_idle_gpus(self, options: RolloutOptions) -> bool:
        """Return whether more nodes may be reserved than may be out, so that reservations cannot count whole."""
        most = options.max_reserved
        return most is not None and most.of(self.total) > options.max_unavailable.of(self.total)

    def room(self, options: RolloutOptions) -> float:
        """Return how many more nodes' GPUs may be out of service."""
        return round(options.max_unavailable.of(self.total) - len(self.out) - self.reserved.cost, 6)

    def lack_of_room(self, nodes: Iterable[Node], options: RolloutOptions) -> str | None:
        """Return why these nodes cannot all be out of service at once, or None."""
        serving = [node.name for node in nodes if has_gpu(node) and node.name not in self.out]
        counted = sum(self.reserved[name].cost for name in serving if name in self.reserved)
        if not serving or round(len(serving) - counted, 6) <= self.room(options):
            return None
        holders = dict(self.cached(_holders_of_room))
        for name in serving:
            holders.pop(name, None)
        room = options.max_unavailable.of(self.total)
        return f"max_unavailable allows {room} of {self.total} out of service: {listed(holders.values()) or 'none'}"

    def _join_batch(self, name: str, key: str) -> None:
        if not key:
            return
        if earlier := self.batches.get(name):
            self._batch_members[earlier] = self.members_of_batch(earlier) - {name}
        self.batches[name], self._batch_members[key] = key, self.members_of_batch(key) | {name}

    def _remove(self, name: str, *tables: MutableMapping[str, Any]) -> None:
        for table in (table for table in tables if name in table):
            del table[name]
            self._note_change(name)

    def _note_change(self, name: str) -> None:
        self._answers.clear()
        self._update_waves(name)

    def _update_waves(self, name: str) -> None:
        for count in self._wave_counts.values():
            self._update(count, name)

    def _update(self, count: WaveCount, name: str) -> None:
        under_way = self.in_progress.get(name, self.unverified.get(name, ()))
        reserved = self.reserved.get(name) if count.counts_reserved else None
        count.update(name, reserved.goals if reserved else under_way, self.done.get(name, ()))


def _holders_of_room(usage: Usage) -> dict[str, str]:
    """Describe each node that takes something from max_unavailable, by its name."""
    idle = {name: Phase.RESERVED.value for name, each in usage.reserved.items() if each.cost}
    return {name: f"{name} ({why})" for name, why in [*sorted(usage.out.items()), *sorted(idle.items())]}


def room_may_come(fleet: Fleet, usage: Usage, diagnose: Callable[[GpuNode], Diagnosis | None]) -> bool:
    """Return whether a node that holds room is only starting up."""
    holders = [fleet.gpu_node(name) for name in usage.out if name in fleet.nodes and not fleet.nodes[name].cordoned]
    return any(found and found.is_transient for found in map(diagnose, holders))
