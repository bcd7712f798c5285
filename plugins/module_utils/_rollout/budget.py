"""Whether one more node may be taken. Counted over the whole cluster, whichever run or person took the others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._gpu.labels import gpu_resources, has_gpu
from .._kube.objects import Node
from .record import ANNOTATION, Phase, readable_record
from .state import Failure, SharedState
from .triage import Task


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
        return NodeResult(Status.BLOCKED if self.lack is Lack.CONFIDENCE else Status.SKIPPED, self.reason)


def why_out(node: Node) -> str | None:
    if ANNOTATION in node.annotations:
        record = readable_record(node)
        return record.phase.value if record else "in a rollout"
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
    def count(cls, nodes: Mapping[str, Node], state: SharedState, healthy: Collection[str] = ()) -> Usage:
        """The failures of `healthy` nodes are over."""
        gpu_nodes = [node for node in nodes.values() if has_gpu(node)]
        records = {name: record for name, node in nodes.items() if (record := readable_record(node))}
        failed = [
            Failure(r.goal, name, r.run, r.since, r.cause) for name, r in records.items() if r.phase is Phase.FAILED
        ]
        return cls(
            total=len(gpu_nodes),
            out={node.name: why for node in gpu_nodes if (why := why_out(node))},
            in_progress={name: r.goal for name, r in records.items() if r.in_progress and r.run in state.live_runs},
            failures=[failure for failure in (*state.failures, *failed) if failure.node not in healthy],
        )

    def refusal(self, task: Task, run: str, proven: Collection[str]) -> Refusal | None:
        """`proven` holds the goals that have worked on a node in this run. Any other gets one node at a time."""
        options, name = task.options, task.node.name
        counted = [f for f in self.failures if f.goal == task.goal and (f.run == run or not options.retry_failed)]
        failed = sorted({failure.node for failure in counted})
        if len(failed) > options.max_failures and not (task.is_repair and name in self.out):
            reason = f"not started, because {task.goal} failed on {listed(failed)} ({counted[0].cause})"
            return Refusal(Lack.CONFIDENCE, f"{reason}; mend that, or set retry_failed or max_failures")
        room = options.max_unavailable.of(self.total)
        if name not in self.out and len(self.out) >= room:
            holders = listed(f"{holder} ({why})" for holder, why in sorted(self.out.items()))
            return Refusal(
                Lack.ROOM, f"max_unavailable allows {room} of {self.total} out of service: {holders or 'none'}"
            )
        if len(self.in_progress) >= options.max_parallel:
            return Refusal(Lack.SLOT, f"max_parallel is taken by {listed(sorted(self.in_progress))}")
        if task.goal not in proven and task.goal in self.in_progress.values():
            return Refusal(Lack.SLOT, f"{task.goal} has yet to prove itself on its first node")
        return None
