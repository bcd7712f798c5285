"""Looking over the nodes that a rollout covers. A prediction and a real run share all of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from .._cluster.context import Context
from .._common.codes import Code
from .._common.outcome import OK, NodeResult, Outcome, Status
from .._common.text import listed
from .._common.times import format_duration, format_timestamp, parse_clock_time
from .._config.rollout_options import RolloutOptions
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.occupants import Occupants
from .._kube.objects import Node
from .budget import Lack, Usage
from .decisions import Decision, Taken, Task, Tidy
from .drain import DrainPlan, plan_drain
from .ledger import Failure, SharedState
from .permissions import Permissions, to_carry_out
from .record import ANNOTATION
from .triage import failed_earlier, triage
from .work import Work


class Survey:
    def __init__(self, context: Context, work: Work, targets: Mapping[str, RolloutOptions], started: float) -> None:
        self.context, self.work, self.targets, self._started = context, work, targets, started
        self.healthy: set[str] = set()
        self.permissions: Permissions = frozenset()  # that the predicted work takes
        self._occupants: dict[str, Occupants] = {}

    def decide(self, node: GpuNode, state: SharedState) -> Decision:
        decision = triage(node, self.context.reader.diagnose(node), self.work, self.targets[node.name], state)
        if decision == OK and ANNOTATION not in node.node.annotations:
            self.healthy.add(node.name)
        is_ahead = isinstance(decision, Taken) or (isinstance(decision, Task) and decision.need)
        return (window_closed(self.targets[node.name], self._started, node.now) if is_ahead else None) or decision

    def is_over(self, failure: Failure) -> bool:
        """Only the kind of work that failed can tell that its node needs nothing more. Older entries name none."""
        return failure.node in self.healthy and failure.work in (self.work.name, "")

    def usage(self, nodes: Mapping[str, Node], state: SharedState) -> Usage:
        standing = [failure for failure in state.failures if not self.is_over(failure)]
        return Usage.count(nodes, replace(state, failures=standing))

    def in_order(self, tasks: Iterable[Task]) -> list[Task]:
        """Broken nodes first, since mending them makes room; then those that hold up their goal; then the emptiest."""
        tasks = list(tasks)
        unseen = (task.node.name for task in tasks if task.node.name not in self._occupants)
        self._occupants.update(self.context.reader.occupants_of_each(unseen))
        return sorted(
            tasks,
            key=lambda t: (not t.is_repair, not t.setback, len(self._occupants[t.node.name].gpu_users()), t.node.name),
        )

    def obstacle(self, task: Task, afresh: bool = False) -> NodeResult | None:
        """Why the node cannot be drained now."""
        reader = self.context.reader
        if afresh:
            self._occupants[task.node.name] = reader.occupants(reader.pods_on(task.node.name), afresh=True)
        plan = self._drain_plan(task)
        if plan and plan.hindrances and task.setback:  # or its other pods would be evicted night after night
            return failed_earlier(task.goal, f"not drained, and still {listed(plan.hindrances)}")
        return plan.obstacle if plan else None

    def predict(self, fleet: Fleet, state: SharedState) -> tuple[Outcome, bool]:
        """What a run would do if every node succeeded, and whether it has anything to do, clear away or wait for."""
        outcome, nodes = Outcome(), dict(fleet.nodes)
        decisions = [self._predict_decision(fleet.gpu_node(name), state, nodes, outcome) for name in self.targets]
        has_work = any(isinstance(decision, Taken) for decision in decisions)
        has_work |= (state.has_dead_leases and bool(self.targets)) or any(map(self.is_over, state.failures))
        usage = self.usage(nodes, state)
        usage.expect_back({*fleet.planned_repairs, *usage.in_progress}, nodes)
        for task in self.in_order(decision for decision in decisions if isinstance(decision, Task)):
            refusal = usage.refusal(task, run="", proven=())
            has_work |= bool(refusal and refusal.lack is Lack.ROOM and self.room_may_come(fleet, usage))
            if not (obstacle := self.obstacle(task)):  # room may come
                self.permissions |= to_carry_out(task, self._drain_plan(task), fleet.operator_namespace)
            if held_back := obstacle or (refusal and refusal.result):
                outcome.add(task.node.name, held_back)
            else:
                has_work = True
                self._predict_change(task, usage, outcome)
        return outcome, outcome.changed or has_work

    def room_may_come(self, fleet: Fleet, usage: Usage) -> bool:
        """Whether a node that holds room is only starting up."""
        holders = [fleet.gpu_node(name) for name in usage.out if name in fleet.nodes and not fleet.nodes[name].cordoned]
        return any(found and found.is_transient for found in map(self.context.reader.diagnose, holders))

    def _predict_decision(
        self, node: GpuNode, state: SharedState, nodes: dict[str, Node], outcome: Outcome
    ) -> Decision:
        decision = self.decide(node, state)
        while isinstance(decision, Tidy):
            outcome.add(node.name, NodeResult.of(Status.CHANGED, Code.RELEASED, decision.reason))
            outcome.diff.append(decision.change)
            nodes[node.name] = decision.node_after
            decision = self.decide(replace(node, node=decision.node_after), state)
        if isinstance(decision, Taken):
            outcome.add(node.name, NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, decision.reason))
        elif isinstance(decision, NodeResult):
            outcome.add(node.name, decision)
        return decision

    def _predict_change(self, task: Task, usage: Usage, outcome: Outcome) -> None:
        """A real run tries even a hindered drain, because some budgets open only once the node is cordoned."""
        name, plan = task.node.name, self._drain_plan(task)
        if plan and plan.hindrances:
            limit = format_duration(task.options.drain.timeout)
            reason = f"the drain fails unless this changes within {limit}: {'; '.join(plan.hindrances)}"
            outcome.add(name, NodeResult.of(Status.BLOCKED, Code.DRAIN_BLOCKED, reason))
            return
        outcome.add(name, task.done(plan))
        outcome.diff += task.changes(plan)
        usage.failures = [failure for failure in usage.failures if failure.node != name]
        usage.expect_back([name], {name: task.node})

    def _drain_plan(self, task: Task) -> DrainPlan | None:
        return plan_drain(self._occupants[task.node.name], task.options.drain) if task.need else None


def window_closed(options: RolloutOptions, started: float, now: float) -> NodeResult | None:
    ends = [started + options.start_within] if options.start_within is not None else []
    ends += [parse_clock_time(options.start_before, started)] if options.start_before else []
    if ends and now >= min(ends):
        return NodeResult.of(
            Status.SKIPPED, Code.WINDOW_CLOSED, f"the maintenance window closed at {format_timestamp(min(ends))}"
        )
    return None
