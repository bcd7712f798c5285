"""What a rollout would do if every node succeeded. It asks the same planner and scheduler as the real run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Callable, Optional

from ..._common.codes import Code
from ..._common.outcome import OK, Finding, NodeResult, Outcome, Status, merged
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.occupants import Occupants
from ..._kube.objects import Node
from ..goals import HARDWARE
from ..model import NodePlan, NodeView, Run
from ..running.quarantine import Limit, Quarantine, plan_quarantine
from ..running.reserve import lifting, reservation_for, still_reserved
from ..scheduling.arrange import Arrangement, arrange, needs_arranging
from ..scheduling.budget import Usage, room_may_come
from ..scheduling.candidate import Candidate, Refusal
from ..scheduling.failures import ended_failures
from ..scheduling.racks import Racks, guarded_rack, why_kept_closed
from ..scheduling.restarts import restart_findings
from ..scheduling.rounds import candidates_of, idle_shares, proven_earlier, reserved_nodes
from ..scheduling.schedule import admit, drain_obstacle, is_worth_waiting, screen, window_closed
from ..scheduling.soak import broken_while_soaking, soak_result
from ..stored.marks import Marks, change_of, patched
from ..stored.record import readable_record
from ..stored.state import Failure, SharedState
from ..visiting import results
from ..visiting.acceptance import acceptance_test_of
from ..visiting.release import AFTER_WORK, plan_release
from ..work import Rollout
from .plan import Decision, OwnedByOtherRun, Unreserve, plan_node
from .predict_visit import predict_return, result_of_visit, why_drain_fails
from .updates import RecordUpdate

Diagnose = Callable[[GpuNode], Optional[Diagnosis]]
ReadWorkloads = Callable[[Collection[str], Collection[str]], Mapping[str, Occupants]]  # from nodes and awaited jobs


@dataclass(frozen=True)
class PredictedVisit:
    candidate: Candidate
    waits: NodeResult | None  # why it would not start in this run


@dataclass
class Prediction:
    outcome: Outcome = field(default_factory=Outcome)
    candidates: list[Candidate] = field(default_factory=list)  # the nodes that a run would take, or may if room comes
    kinds: set[str] = field(default_factory=set)  # of the work that a run would do, or wait to do
    has_chores: bool = False  # whatever its kinds of work, a run would verify, clear away or wait for something
    awaited_kinds: set[str] = field(default_factory=set)  # for which a run would stay, without a write so far
    warnings: list[Finding] = field(default_factory=list)  # about the settings, which a real run repeats
    visits: list[PredictedVisit] = field(default_factory=list)  # in the order in which they would start
    quarantined: dict[str, Node] = field(default_factory=dict)  # the nodes as their new quarantines leave them

    @property
    def has_work(self) -> bool:
        return self.writes or bool(self.awaited_kinds)

    @property
    def writes(self) -> bool:
        return bool(self.kinds) or self.has_chores


class Predictor:
    def __init__(
        self, rollout: Rollout, fleet: Fleet, state: SharedState, diagnose: Diagnose, read_workloads: ReadWorkloads
    ) -> None:
        self._rollout, self._fleet, self._state = rollout, fleet, state
        self._diagnose, self._read_workloads = diagnose, read_workloads
        self._marks, self._run = Marks(fleet.daemonsets), Run("", rollout.started, assumes_success=True)
        self._prediction = Prediction()
        self._unneeded: list[tuple[NodeView, NodeResult]] = []  # reservations
        self._occupants: Mapping[str, Occupants] = {}
        self._outcome = self._prediction.outcome

    def predict(self) -> Prediction:
        """Settle what earlier runs left first, since that may end a failure. Then schedule the nodes' actions."""
        rollout, prediction = self._rollout, self._prediction
        self._predict_quarantines()
        if rollout.only_quarantines:
            return prediction
        verified = (name for name, request in rollout.returns.items() if request.verify)
        if tested := [name for name in verified if acceptance_test_of(rollout.targets[name].rollout).image]:
            self._occupants = self._read_workloads(tested, ())
        settled = {name: self._settle(name) for name in rollout.targets}
        ended = ended_failures(self._state.failures, lambda name: settled[name][0], rollout)
        prediction.has_chores |= bool(ended) or (self._state.has_dead_leases and bool(settled) and not rollout.returns)
        fleet = replace(self._fleet, nodes={**self._fleet.nodes, **{name: n.node for name, (n, _) in settled.items()}})
        planned = [(plan, node) for node, plan in settled.values() if plan]
        names, reserved = [plan.node for plan, _ in planned], reserved_nodes(fleet)
        if names or self._unneeded:
            records = filter(None, (readable_record(fleet.nodes[name]) for name in reserved))
            self._occupants = self._read_workloads({*names, *reserved}, {job for r in records for job in r.jobs})
        failures = [f for f in self._state.failures if f not in ended] + self._soak_failures(settled)
        usage = Usage.count(fleet, replace(self._state, failures=failures), idle_shares(fleet, self._occupants))
        usage.expect_back(fleet.nodes[name] for name in {*fleet.planned_repairs, *usage.in_progress})
        for node, result in self._unneeded:
            self._predict_lift(node, result, usage)
        candidates = candidates_of(planned, self._occupants, rollout, fleet)
        prediction.warnings = list(restart_findings(candidates, usage))
        self._outcome.note(*prediction.warnings)
        self._run = replace(self._run, proven=frozenset(proven_earlier(candidates, self._state)))
        self._predict_rounds(candidates, fleet, usage)
        return prediction

    @cached_property
    def _racks(self) -> Racks:
        return Racks(self._fleet)

    def _room_may_come(self, usage: Usage) -> bool:
        return room_may_come(self._fleet, usage, self._diagnose)

    def _predict_quarantines(self) -> None:
        """Predict the quarantines, and go on with the fleet as they leave it."""
        if not self._rollout.faulty:
            return
        limit, nodes = Limit(self._fleet), self._prediction.quarantined
        for name in self._rollout.faulty:
            node = NodeView(self._fleet.gpu_node(name), None, self._state)
            planned = plan_quarantine(node, self._rollout, limit)
            self._outcome.add(name, planned if isinstance(planned, NodeResult) else planned.result)
            if isinstance(planned, Quarantine):
                limit.quarantined.add(name)
                patch = planned.patch_for(self._marks, node.node, node.record)
                nodes[name] = patched(node.node, patch)
                self._outcome.diff.append(change_of(node.node, patch))
                self._prediction.kinds.add(HARDWARE)
        self._fleet = replace(self._fleet, nodes={**self._fleet.nodes, **nodes})

    def _soak_failures(self, settled: Mapping[str, tuple[NodeView, NodePlan | None]]) -> list[Failure]:
        failures = broken_while_soaking(self._state, lambda name: settled[name][0], self._rollout, "", self._fleet.now)
        for failure in failures:
            self._outcome.add(failure.node, soak_result(failure))
            self._prediction.has_chores = True
        return failures

    def _predict_rounds(self, candidates: Sequence[Candidate], fleet: Fleet, usage: Usage) -> None:
        """Predict every start that the earlier ones make possible, and then the reservations of the other nodes."""
        while (arrangement := arrange(candidates, fleet, usage, self._run)).starts:
            decide = screen if needs_arranging(candidates) else admit
            for member in (member for batch in arrangement.starts for member in batch.members):
                self._predict_actions(member, decide(member, usage, self._run), usage)
            candidates = [each for each in candidates if each.name in arrangement.waits]
            self._run = replace(self._run, proven=self._run.proven.union(*usage.done.values()))
        for candidate in candidates:
            self._predict_wait(candidate, arrangement, usage)

    def _predict_wait(self, candidate: Candidate, arrangement: Arrangement, usage: Usage) -> None:
        name, node, refusal = candidate.name, candidate.node, arrangement.waits[candidate.name]
        if name in arrangement.reserved and (record := reservation_for(arrangement.reserved[name], usage)):
            self._outcome.changed = True
            self._outcome.diff.append(change_of(node.node, self._marks.recording(node.node, record)))
            self._prediction.kinds.update(goal.kind for goal in candidate.plan.goals)
        elif candidate.is_reserved and name not in arrangement.reserved:
            self._predict_lift(node, merged(), usage)
        self._predict_refusal(candidate, refusal, usage)

    def _predict_lift(self, node: NodeView, result: NodeResult, usage: Usage) -> None:
        if (record := node.record) is None:
            return
        rack = guarded_rack(node.node, record, self._rollout.targets[node.name].rollout.rack_label)
        if rack and (why := why_kept_closed(node.gpu, rack, self._racks, self._occupants)):
            self._outcome.add(node.name, merged(still_reserved(record, why), result))
            return
        update = lifting(record)
        self._outcome.add(node.name, merged(update.result, result))
        self._outcome.diff.append(change_of(node.node, update.patch_for(node.node, self._marks)))
        self._outcome.changed = self._prediction.has_chores = True
        usage.unreserve([node.name])

    def _settle(self, name: str) -> tuple[NodeView, NodePlan | None]:
        """Predict all that comes before the node's actions. Return the node as that leaves it, and its plan."""
        gpu, options = self._fleet.gpu_node(name), self._rollout.targets[name].rollout
        node = NodeView(gpu, self._diagnose(gpu), self._state)
        while True:
            decision: Decision = plan_node(node, self._rollout)
            if isinstance(decision, NodePlan) and decision.returning:
                self._prediction.has_chores = True
                occupants = self._occupants.get(name)
                return node, predict_return(node, occupants, self._rollout, self._marks, self._outcome)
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
        elif isinstance(decision, Unreserve):
            self._unneeded.append((node, decision.result))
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

    def _predict_actions(self, candidate: Candidate, admitted: NodePlan | Refusal, usage: Usage) -> None:
        if isinstance(admitted, Refusal):
            self._predict_refusal(candidate, admitted, usage)
            return
        candidate, prediction = replace(candidate, plan=admitted), self._prediction
        prediction.candidates.append(candidate)
        prediction.visits.append(PredictedVisit(candidate, None))
        prediction.kinds.update(goal.kind for goal in admitted.goals)
        result = why_drain_fails(candidate) or self._assume_success(candidate, usage)
        self._outcome.add(candidate.name, merged(result, *admitted.left))

    def _predict_refusal(self, candidate: Candidate, refusal: Refusal, usage: Usage) -> None:
        prediction, kinds = self._prediction, {goal.kind for goal in candidate.plan.goals}
        prediction.visits.append(PredictedVisit(candidate, refusal.result))
        self._outcome.add(candidate.name, merged(refusal.result, *candidate.plan.left))
        if refusal.may_pass and not drain_obstacle(candidate):
            prediction.candidates.append(candidate)
        if refusal.result.code is Code.MAX_UNAVAILABLE and not candidate.jobs and usage.cached(self._room_may_come):
            prediction.kinds |= kinds
        if is_worth_waiting(candidate, refusal, self._rollout.started):
            prediction.awaited_kinds |= kinds

    def _assume_success(self, candidate: Candidate, usage: Usage) -> NodeResult:
        """Count the node's visit as done, and return its result."""
        plan, drain = candidate.plan, candidate.drain
        if drain is None:
            return OK
        self._outcome.diff += results.changes(plan.node, plan.actions, drain.to_evict)
        kinds = {"", *(goal.kind for goal in plan.goals)}
        usage.failures = [f for f in usage.failures if f.node != plan.node or f.work not in kinds]
        usage.expect_done(candidate.node.node, plan)
        return result_of_visit(candidate, drain, is_return=plan.node in self._rollout.returns)
