"""What a rollout would do if every node succeeded. It asks the same planner and scheduler as the real run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Callable, Optional

from .._common.codes import Code
from .._common.outcome import NodeResult, Outcome, Status, merged
from .._common.times import format_duration
from .._gpu.diagnosis.causes import KEPT_OFF_BY_HOLD, Diagnosis
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.occupants import Occupants
from . import results
from .budget import Usage
from .goals import Goal
from .marks import Marks, change_of, patched
from .model import NodePlan, NodeView, ReturnRequest, Run
from .others import other_tool
from .plan import Decision, OwnedByOtherRun, plan_follow_up, plan_node, reached_kinds
from .release import AFTER_WORK, Release, plan_release
from .schedule import Candidate, Refusal, admit, drain_obstacle, in_order, window_closed
from .state import Failure, SharedState
from .updates import RecordUpdate
from .work import Rollout

Diagnose = Callable[[GpuNode], Optional[Diagnosis]]
ReadOccupants = Callable[[Collection[str]], Mapping[str, Occupants]]


@dataclass
class Prediction:
    outcome: Outcome = field(default_factory=Outcome)
    candidates: list[Candidate] = field(default_factory=list)  # the nodes that a run would take, or may if room comes
    kinds: set[str] = field(default_factory=set)  # of the work that a run would do, or wait to do
    has_chores: bool = False  # whatever its kinds of work, a run would verify, clear away or wait for something

    @property
    def has_work(self) -> bool:
        return bool(self.kinds) or self.has_chores


def ended_failures(
    failures: Iterable[Failure], view: Callable[[str], NodeView | None], rollout: Rollout
) -> list[Failure]:
    """Return the failures whose node has reached what is declared for their kind of work.

    Older entries name no kind.
    """
    selected = [failure for failure in failures if failure.node in rollout.targets]
    views = {name: view(name) for name in sorted({failure.node for failure in selected})}
    reached = {name: reached_kinds(node, rollout) if node else set() for name, node in views.items()}
    return [f for f in selected if reached[f.node] and (f.work or Goal.parse(f.goal).kind) in {"", *reached[f.node]}]


def room_may_come(fleet: Fleet, usage: Usage, diagnose: Diagnose) -> bool:
    """Return whether a node that holds room is only starting up."""
    holders = [fleet.gpu_node(name) for name in usage.out if name in fleet.nodes and not fleet.nodes[name].cordoned]
    return any(found and found.is_transient for found in map(diagnose, holders))


class Predictor:
    def __init__(
        self, rollout: Rollout, fleet: Fleet, state: SharedState, diagnose: Diagnose, read_occupants: ReadOccupants
    ) -> None:
        self._rollout, self._fleet, self._state = rollout, fleet, state
        self._diagnose, self._read_occupants = diagnose, read_occupants
        self._marks, self._run = Marks(fleet.daemonsets), Run("", rollout.started)
        self._prediction = Prediction()
        self._outcome = self._prediction.outcome

    def predict(self) -> Prediction:
        """Settle what earlier runs left first, since that may end a failure. Then schedule the nodes' actions."""
        rollout, prediction = self._rollout, self._prediction
        settled = {name: self._settle(name) for name in rollout.targets}
        ended = ended_failures(self._state.failures, lambda name: settled[name][0], rollout)
        prediction.has_chores |= bool(ended) or (self._state.has_dead_leases and bool(settled) and not rollout.returns)
        fleet = replace(self._fleet, nodes={**self._fleet.nodes, **{name: n.node for name, (n, _) in settled.items()}})
        usage = Usage.count(fleet, replace(self._state, failures=[f for f in self._state.failures if f not in ended]))
        usage.expect_back(fleet.nodes[name] for name in {*fleet.planned_repairs, *usage.in_progress})
        planned = {name: (node, plan) for name, (node, plan) in settled.items() if plan}
        occupants = self._read_occupants(planned.keys()) if planned else {}
        candidates = [
            Candidate(plan, replace(node, occupants=occupants[name]), rollout.targets[name].rollout)
            for name, (node, plan) in planned.items()
        ]
        for candidate in in_order(candidates, self._run):
            self._predict_actions(candidate, usage)
        return prediction

    def _settle(self, name: str) -> tuple[NodeView, NodePlan | None]:
        """Predict all that comes before the node's actions. Return the node as that leaves it, and its plan."""
        gpu, options = self._fleet.gpu_node(name), self._rollout.targets[name].rollout
        node = NodeView(gpu, self._diagnose(gpu), self._state)
        while True:
            decision: Decision = plan_node(node, self._rollout)
            if isinstance(decision, NodePlan) and decision.returning:
                return node, self._predict_return(node, decision.returning)
            if isinstance(decision, NodePlan) and not decision.actions:
                decision = self._verification(Candidate(decision, node, options))
            if not isinstance(decision, RecordUpdate):
                break
            patch = decision.patch_for(node.node, self._marks)
            self._outcome.add(name, decision.result)
            self._outcome.diff.append(change_of(node.node, patch))
            self._prediction.has_chores = True
            node = node.with_node(patched(node.node, patch))
            node = node.assuming_repaired() if decision.is_verification else node
        if isinstance(decision, OwnedByOtherRun):
            closed = window_closed(options, self._rollout.started, gpu.now)
            self._outcome.add(name, closed or NodeResult.of(Status.SKIPPED, Code.OTHER_RUN, decision.reason))
            self._prediction.has_chores |= not closed
        elif isinstance(decision, NodeResult):
            self._outcome.add(name, decision)
        return node, decision if isinstance(decision, NodePlan) else None

    def _verification(self, candidate: Candidate) -> RecordUpdate | NodeResult:
        """Return the write that would end a visit that only verifies, or why there would be no such visit."""
        admitted, record = admit(candidate, Usage(0, {}, {}, {}, []), self._run), candidate.node.record
        release = plan_release(candidate.node.node, AFTER_WORK)
        if isinstance(admitted, Refusal):
            return admitted.result
        if isinstance(release, NodeResult) or record is None:
            return release if isinstance(release, NodeResult) else merged()
        return RecordUpdate(record, release.after, Code.RELEASED, results.verified(record).reason, is_verification=True)

    def _predict_return(self, node: NodeView, request: ReturnRequest) -> NodePlan | None:
        """Predict a node that a person asks back. Return the plan that would restore its layout, if it needs one."""
        self._prediction.has_chores = True
        diagnosis, tool = (node.diagnosis, other_tool(node, for_a_person=True)) if request.verify else (None, None)
        if diagnosis and diagnosis.cause is KEPT_OFF_BY_HOLD:  # a real run lifts the taint
            diagnosis = None
        restoration = plan_follow_up(node, self._rollout, ()) if diagnosis else merged()
        restores = isinstance(restoration, NodePlan)
        if isinstance(restoration, NodeResult) and restoration.status.fails:
            self._outcome.add(node.name, restoration)
        elif tool or (diagnosis and not diagnosis.is_transient and not restores):
            text = f"it stays cordoned unless this passes: {tool or diagnosis}"
            finding = diagnosis.finding if diagnosis else None
            self._outcome.add(node.name, NodeResult.of(Status.BLOCKED, Code.NOT_VERIFIED, text, finding))
        elif isinstance(release := plan_release(node.node, request), Release):
            self._outcome.add(node.name, release.result(node.name))
            self._outcome.diff.append(change_of(node.node, release.patch_for(node.node, self._marks)))
        return restoration if isinstance(restoration, NodePlan) else None

    def _predict_actions(self, candidate: Candidate, usage: Usage) -> None:
        name, prediction, admitted = candidate.plan.node, self._prediction, admit(candidate, usage, self._run)
        if isinstance(admitted, Refusal):
            self._outcome.add(name, merged(admitted.result, *candidate.plan.left))
            if admitted.may_pass and not drain_obstacle(candidate):
                prediction.candidates.append(candidate)
            if admitted.result.code is Code.MAX_UNAVAILABLE and room_may_come(self._fleet, usage, self._diagnose):
                prediction.kinds.update(goal.kind for goal in candidate.plan.goals)
            return
        candidate = replace(candidate, plan=admitted)
        prediction.candidates.append(candidate)
        prediction.kinds.update(goal.kind for goal in admitted.goals)
        self._outcome.add(name, merged(self._result_of(candidate, usage), *admitted.left))

    def _result_of(self, candidate: Candidate, usage: Usage) -> NodeResult:
        """A real run tries even a hindered drain, because some budgets open only once the node is cordoned."""
        plan, drain, node = candidate.plan, candidate.drain, candidate.node.node
        if drain is None:
            return merged()
        if drain.hindrances:
            limit = format_duration(candidate.options.drain.timeout)
            text = f"the drain fails unless this changes within {limit}: {'; '.join(drain.hindrances)}"
            return NodeResult.of(Status.BLOCKED, Code.DRAIN_BLOCKED, text)
        self._outcome.diff += results.changes(plan.node, plan.actions, drain.to_evict)
        kinds = {"", *(goal.kind for goal in plan.goals)}
        usage.failures = [f for f in usage.failures if f.node != plan.node or f.work not in kinds]
        usage.expect_back([node])
        findings = results.holders_finding(plan.node, drain.holders), results.tolerations_finding(plan.node, drain)
        return merged(results.performed(plan.actions, drain.to_evict), *map(NodeResult.noting, findings))
