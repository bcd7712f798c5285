"""Looking over the nodes that a rollout covers. A prediction and a real run share all of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .._cluster.context import Context
from .._common.outcome import OK, NodeResult, Outcome, Status
from .._common.times import format_timestamp, parse_clock_time
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.operands import is_gpu_user
from .._kube.objects import Pod
from .budget import Lack, Usage
from .drain import plan_drain
from .options import RolloutOptions
from .record import readable_record
from .state import SharedState
from .triage import Decision, Taken, Task, Tidy, triage
from .work import Work


class Survey:
    def __init__(self, context: Context, work: Work, targets: Mapping[str, RolloutOptions], started: float) -> None:
        self.context, self.work, self.targets, self._started = context, work, targets, started
        self.healthy: set[str] = set()
        self._pods: dict[str, Sequence[Pod]] = {}

    def decide(self, node: GpuNode, state: SharedState) -> Decision:
        decision = triage(node, self.context.evidence.diagnose(node), self.work, self.targets[node.name], state)
        if decision == OK:
            self.healthy.add(node.name)
        is_ahead = isinstance(decision, Taken) or (isinstance(decision, Task) and decision.need)
        return (self._window_closed(self.targets[node.name], node.now) if is_ahead else None) or decision

    def in_order(self, tasks: Iterable[Task]) -> list[Task]:
        """Broken nodes first, since mending them makes room; then the emptiest."""
        tasks = list(tasks)
        self._pods.update(
            self.context.evidence.pods_on_each(t.node.name for t in tasks if t.node.name not in self._pods)
        )
        return sorted(
            tasks, key=lambda t: (not t.is_repair, sum(map(is_gpu_user, self._pods[t.node.name])), t.node.name)
        )

    def obstacle(self, task: Task, afresh: bool = False) -> NodeResult | None:
        """Why the node cannot be drained now."""
        if afresh:
            self._pods[task.node.name] = self.context.evidence.pods_on(task.node.name)
        drain = task.options.drain
        return plan_drain(self._pods[task.node.name], drain).obstacle(drain) if task.need else None

    def predict(self, fleet: Fleet, state: SharedState) -> tuple[Outcome, bool]:
        """What a run would do if every node succeeded, and whether it has anything to do, clear away or wait for."""
        outcome, tasks, waits = Outcome(), [], state.has_dead_leases and bool(self.targets)
        nodes = dict(fleet.nodes)
        for name in self.targets:
            decision = self.decide(fleet.gpu_node(name), state)
            if isinstance(decision, Tidy):
                outcome.add(name, NodeResult(Status.CHANGED, decision.reason))
                outcome.diff.append(decision.change)
                nodes[name] = decision.node_after
                self.healthy.update([name] if decision.releases else [])
                decision = self.decide(replace(fleet.gpu_node(name), node=nodes[name]), state)
            if isinstance(decision, Task):
                tasks.append(decision)
            elif isinstance(decision, Taken):
                outcome.add(name, NodeResult(Status.SKIPPED, decision.reason))
                waits = True
            elif isinstance(decision, NodeResult):
                outcome.add(name, decision)
        usage = Usage.count(nodes, state, self.healthy)
        returning = {*fleet.planned_repairs, *usage.in_progress}
        usage.out = {name: why for name, why in usage.out.items() if name not in returning or _stays_out(fleet, name)}
        usage.in_progress = {}
        for task in self.in_order(tasks):
            refusal = usage.refusal(task, run="", proven=())
            waits |= bool(refusal and refusal.lack is Lack.ROOM and self.room_may_come(fleet, usage))
            result = self.obstacle(task) or (refusal and refusal.result) or self._predict_change(task, outcome)
            outcome.add(task.node.name, result)
            if result.status is Status.CHANGED and not _stays_out(fleet, task.node.name):
                usage.out.pop(task.node.name, None)
        return outcome, outcome.changed or waits

    def room_may_come(self, fleet: Fleet, usage: Usage) -> bool:
        """Whether a node that holds room is only starting up."""
        holders = [fleet.gpu_node(name) for name in usage.out if name in fleet.nodes and not fleet.nodes[name].cordoned]
        return any(found and found.is_passing for found in map(self.context.evidence.diagnose, holders))

    def _predict_change(self, task: Task, outcome: Outcome) -> NodeResult:
        outcome.diff += [task.need.change] if task.need else []
        return task.done(plan_drain(self._pods[task.node.name], task.options.drain).to_evict if task.need else ())

    def _window_closed(self, options: RolloutOptions, now: float) -> NodeResult | None:
        ends = [self._started + options.start_within] if options.start_within is not None else []
        ends += [parse_clock_time(options.start_before, self._started)] if options.start_before else []
        if ends and now >= min(ends):
            return NodeResult(Status.SKIPPED, f"the maintenance window closed at {format_timestamp(min(ends))}")
        return None


def _stays_out(fleet: Fleet, name: str) -> bool:
    """Someone else's cordon outlasts our work."""
    node = fleet.nodes[name]
    record = readable_record(node)
    return record.was_cordoned if record else node.cordoned
