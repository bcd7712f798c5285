"""Which nodes are out of service, in progress or failed. Counted over the whole cluster, whoever took them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .._common.text import listed
from .._config.rollout_options import RolloutOptions
from .._gpu.driver import target_of
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.labels import has_gpu
from .._gpu.supply import Supply, supply_of
from .._gpu.upgrades import has_outdated_pod
from .._kube.objects import Node
from .goals import DRIVER, Goal
from .record import ANNOTATION, Phase, Record, readable_record
from .state import Failure, SharedState


def failures_of(name: str, record: Record) -> list[Failure]:
    """Return the failures that a failed node's record stands for."""
    return [
        Failure(goal, name, record.run, record.since, record.cause, work) for work, goal in record.unverified.items()
    ]


def why_out(node: Node, fleet: Fleet) -> str | None:
    """Return why a node is out of service. A node whose supply of GPUs we cannot see counts as serving."""
    if ANNOTATION in node.annotations:
        record = readable_record(node)
        return (record.state if record.phase is Phase.HELD else record.phase.value) if record else "in a rollout"
    if not node.ready:
        return "not Ready"
    if node.cordoned:
        return "cordoned"
    return "offers no GPU" if supply_of(node, fleet) is Supply.OUT else None


def _with_declared_driver(record: Record, node: GpuNode) -> tuple[Goal, ...]:
    """Return the record's goals, and the declared driver if the node is to get another.

    A new driver pod has the template of the moment, whichever version the record names.
    """
    goals, declared = record.all_goals, target_of(node)
    if declared and any(goal.kind == DRIVER and goal.target != declared.version for goal in goals):
        return (*goals, Goal(DRIVER, declared.version, declared.revision))
    return goals


@dataclass
class Usage:
    total: int  # GPU nodes
    out: dict[str, str]  # why, by node
    in_progress: dict[str, tuple[Goal, ...]]  # the nodes that live runs have, with their goals
    unverified: dict[str, tuple[Goal, ...]]  # the nodes that a dead run changed, with their goals
    failures: list[Failure]

    @classmethod
    def count(cls, fleet: Fleet, state: SharedState) -> Usage:
        gpu_nodes = [node for node in fleet.nodes.values() if has_gpu(node)]
        usage = cls(len(gpu_nodes), {}, {}, {}, list(state.failures))
        usage.out = {node.name: why for node in gpu_nodes if (why := why_out(node, fleet))}
        for name, record in ((name, readable_record(node)) for name, node in fleet.nodes.items()):
            if record and record.in_progress and record.run in state.live_runs:
                usage.in_progress[name] = _with_declared_driver(record, fleet.gpu_node(name))
            elif record and record.in_progress and record.applied:
                node = fleet.gpu_node(name)
                keeps_its_pod = has_outdated_pod(node)
                usage.unverified[name] = record.all_goals if keeps_its_pod else _with_declared_driver(record, node)
            elif record and record.phase is Phase.FAILED:
                usage.failures += failures_of(name, record)
        return usage

    def copy(self) -> Usage:
        return Usage(self.total, dict(self.out), dict(self.in_progress), dict(self.unverified), list(self.failures))

    def take(self, node: Node, goals: tuple[Goal, ...]) -> None:
        """Count a node as claimed for these goals."""
        if has_gpu(node):
            self.out[node.name] = Phase.DRAINING.value
        self.in_progress[node.name] = goals or self.unverified.get(node.name, ())
        self.unverified.pop(node.name, None)

    def expect_back(self, nodes: Iterable[Node]) -> None:
        """Count as if the work on these nodes had ended well. A hold, and someone else's cordon, outlast that work."""
        for node in list(nodes):
            record = readable_record(node)
            if not (record.was_cordoned or record.holds if record else node.cordoned):
                self.out.pop(node.name, None)
            self.in_progress.pop(node.name, None)
            self.unverified.pop(node.name, None)

    def lack_of_room(self, nodes: Iterable[Node], options: RolloutOptions) -> str | None:
        """Return why these nodes cannot all be out of service at once, or None."""
        more = sum(has_gpu(node) and node.name not in self.out for node in nodes)
        room = options.max_unavailable.of(self.total)
        if not more or len(self.out) + more <= room:
            return None
        holders = listed(f"{holder} ({why})" for holder, why in sorted(self.out.items()))
        return f"max_unavailable allows {room} of {self.total} out of service: {holders or 'none'}"
