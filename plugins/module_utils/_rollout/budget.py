"""Whether one more node may be taken. Counted over the whole cluster, whichever run or person took the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from .._common.codes import Code
from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._config.rollout_options import RolloutOptions
from .._gpu.labels import gpu_resources, has_gpu
from .._kube.objects import Node
from .decisions import Task
from .ledger import Failure, SharedState
from .record import ANNOTATION, Phase, Record, readable_record


class Lack(Enum):
    SLOT = auto()  # ends when a node in progress does
    ROOM = auto()  # may never end
    CONFIDENCE = auto()  # the goal has failed too often


@dataclass(frozen=True)
class Refusal:
    lack: Lack
    reason: str

    @property
    def result(self) -> NodeResult:
        return NodeResult.of(
            Status.BLOCKED if self.lack is Lack.CONFIDENCE else Status.SKIPPED,
            {Lack.SLOT: Code.MAX_PARALLEL, Lack.ROOM: Code.MAX_UNAVAILABLE, Lack.CONFIDENCE: Code.GOAL_STOPPED}[
                self.lack
            ],
            self.reason,
        )


def failure_of(name: str, record: Record) -> Failure:
    return Failure(record.goal, name, record.run, record.since, record.cause, record.work)


def why_out(node: Node) -> str | None:
    if ANNOTATION in node.annotations:
        record = readable_record(node)
        return (record.state if record.phase is Phase.HELD else record.phase.value) if record else "in a rollout"
    if not node.ready:
        return "not Ready"
    if node.cordoned:
        return "cordoned"
    return None if gpu_resources(node.allocatable) else "offers no GPU"


@dataclass
class Usage:
    total: int
    out: dict[str, str]  # why, by node
    in_progress: dict[str, str]  # goal, by node
    failures: list[Failure]

    @classmethod
    def count(cls, nodes: Mapping[str, Node], state: SharedState) -> Usage:
        gpu_nodes = [node for node in nodes.values() if has_gpu(node)]
        records = {name: record for name, node in nodes.items() if (record := readable_record(node))}
        failed = [failure_of(name, record) for name, record in records.items() if record.phase is Phase.FAILED]
        return cls(
            total=len(gpu_nodes),
            out={node.name: why for node in gpu_nodes if (why := why_out(node))},
            in_progress={name: r.goal for name, r in records.items() if r.in_progress and r.run in state.live_runs},
            failures=[*state.failures, *failed],
        )

    def expect_back(self, names: Iterable[str], nodes: Mapping[str, Node]) -> None:
        """Count as if work on these nodes had ended well. A hold, and someone else's cordon, outlast it."""
        for name in list(names):
            record = readable_record(nodes[name])
            if not (record.was_cordoned or record.holds if record else nodes[name].cordoned):
                self.out.pop(name, None)
            self.in_progress.pop(name, None)

    def refusal(self, task: Task, run: str, proven: Collection[str]) -> Refusal | None:
        """`proven` holds the cohorts that have worked on a node in this run. Any other gets one node at a time."""
        if refusal := self._lack_of_confidence(task, run) or self.lack_of_room([task.node], task.options):
            return refusal
        if len(self.in_progress) >= task.options.max_parallel:
            return Refusal(Lack.SLOT, f"max_parallel is taken by {listed(sorted(self.in_progress))}")
        if task.cohort not in proven and task.goal in self.in_progress.values() and not task.hold:
            return Refusal(Lack.SLOT, f"{task.goal} has yet to prove itself on its first node")
        return None

    def lack_of_room(self, nodes: Iterable[Node], options: RolloutOptions) -> Refusal | None:
        """For taking all of these out at once."""
        more = sum(has_gpu(node) and node.name not in self.out for node in nodes)
        room = options.max_unavailable.of(self.total)
        if not more or len(self.out) + more <= room:
            return None
        holders = listed(f"{holder} ({why})" for holder, why in sorted(self.out.items()))
        return Refusal(Lack.ROOM, f"max_unavailable allows {room} of {self.total} out of service: {holders or 'none'}")

    def _lack_of_confidence(self, task: Task, run: str) -> Refusal | None:
        counted = [f for f in self.failures if f.goal == task.goal and (f.run == run or not task.options.retry_failed)]
        if task.setback:  # earlier drains that timed out say nothing against trying one of them again
            counted = [failure for failure in counted if not failure.drains or failure.run == run]
        failed = sorted({failure.node for failure in counted})
        if len(failed) <= task.options.max_failures or (task.is_repair and task.node.name in self.out):
            return None
        if retried := [name for name in failed if name in self.in_progress]:
            return Refusal(Lack.SLOT, f"{task.goal} failed on {listed(retried)}, which is being tried again")
        reason = f"not started, because {task.goal} failed on {listed(failed)} ({counted[0].cause})"
        return Refusal(Lack.CONFIDENCE, f"{reason}; mend that, or set retry_failed or max_failures")
