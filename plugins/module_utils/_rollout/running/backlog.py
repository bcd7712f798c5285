"""The nodes that a run has yet to start: their plans, and the result that each has if its turn never comes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._gpu.fleet import Fleet
from ..._gpu.occupants import Occupants
from ..model import NodePlan, NodeView
from ..planning.plan import Decision, plan_node
from ..scheduling.arrange import concerns_jobs
from ..scheduling.candidate import Candidate, Refusal
from ..scheduling.failures import ended_failures
from ..scheduling.rounds import candidates_of, idle_shares, reserved_nodes
from ..scheduling.soak import broken_while_soaking, soak_result
from ..stored.state import SharedState
from ..visiting.bookkeeping import fail_soak
from ..visiting.results import GONE
from .parts import Engine

NOT_REACHED = NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, "the run ended before its turn")


class Backlog:
    def __init__(self, engine: Engine, run_id: str) -> None:
        self._rollout, self._cluster, self._observer = engine.rollout, engine.cluster, engine.observer
        self._outcome, self._journal, self._id = engine.outcome, engine.journal, run_id
        self.pending = dict.fromkeys(engine.rollout.targets, NOT_REACHED)
        self.refusals: dict[str, Refusal] = {}  # of this round
        self.idle_shares: Mapping[str, float] = {}
        self.just_written: set[str] = set()  # the nodes whose pods the cache may not show yet
        self._plans: dict[str, tuple[object, NodePlan, NodeView]] = {}  # with the versions that each was made from
        self._state = SharedState()  # that all those plans were made from
        self._occupants: dict[str, Occupants] = {}
        self._awaited: dict[str, str] = {}  # the pods on reserved nodes at the last round: each one's node, by UID

    def with_current_failures(self, fleet: Fleet, state: SharedState) -> SharedState:
        """Forget the failures that are over, and store those of soaking nodes.

        The cache says where to look, and a fresh view decides.
        """

        def cached(name: str) -> NodeView | None:
            if name in self.just_written:
                return self._observer.fresh(name)
            return self._observer.view_of(fleet.gpu_node(name), state) if name in fleet.nodes else None

        broken = broken_while_soaking(state, cached, self._rollout, self._id, fleet.now)
        suspects = {failure.node for failure in broken}
        for failure in broken_while_soaking(state, self._observer.fresh, self._rollout, self._id, fleet.now, suspects):
            fail_soak(self._cluster, failure)
            self._outcome.add(failure.node, soak_result(failure))
            self._outcome.changed, state = True, self._observer.state().whole()
        may_have_ended = ended_failures(state.failures, cached, self._rollout)
        if ended := ended_failures(may_have_ended, self._observer.fresh, self._rollout):
            self._cluster.forget(lambda failure: failure in ended)
        return replace(state, failures=[failure for failure in state.failures if failure not in ended])

    def decide(self, name: str, fleet: Fleet, state: SharedState) -> tuple[NodeView | None, Decision]:
        """Plan a node, unless none of its objects has changed since its last plan."""
        if state is not self._state and state != self._state:  # compared once a round, since it may name every node
            self._plans.clear()
        self._state = state
        if name in self.just_written or name not in fleet.nodes:
            self.just_written.discard(name)
            node = self._observer.fresh(name)
            return node, self.plan_node(node) if node else GONE
        gpu = fleet.gpu_node(name)
        versions = gpu.node.versions, [pod.version for pod in gpu.pods], gpu.operator
        if name in self._plans and self._plans[name][0] == versions:
            _, plan, node = self._plans[name]
            return replace(node, gpu=gpu, state=state), plan
        node = self._observer.view_of(gpu, state)
        if isinstance(decision := self.plan_node(node), NodePlan):
            self._plans[name] = versions, decision, node
        return node, decision

    def plan_node(self, node: NodeView) -> Decision:
        return plan_node(node, self._rollout, self._id)

    def candidates(self, planned: Sequence[tuple[NodePlan, NodeView]], fleet: Fleet) -> list[Candidate]:
        """Return the plans with their nodes' pods.

        Pods are watched if the plans depend on jobs. Otherwise they are read once, and again at a node's turn.
        """
        names, reserved = [plan.node for plan, _ in planned if plan.actions], reserved_nodes(fleet)
        if names and (reserved or any(concerns_jobs(self._rollout.targets[name].rollout) for name in names)):
            self._occupants = dict(self._cluster.cached_workloads({*names, *reserved}))
            self.idle_shares = idle_shares(fleet, self._occupants)
            self._awaited = {p.uid: name for name in reserved for p in self._occupants[name].pods if not p.daemonset}
        elif unseen := [name for name in names if name not in self._occupants]:
            self._occupants.update(self._cluster.read_workloads(unseen))
        return candidates_of(planned, self._occupants, self._rollout, fleet)

    def has_newly_ended_pod(self) -> bool:
        """Return whether a pod on a reserved node has ended since the last round. Each end is reported once."""
        if self._awaited and not self._awaited.keys() <= self._cluster.cached_pod_uids(set(self._awaited.values())):
            self._awaited = {}
            return True
        return False

    def with_fresh_pods(self, candidate: Candidate) -> Candidate:
        name = candidate.name
        self._occupants[name] = replace(self._cluster.read_occupants([name])[name], jobs=candidate.index)
        return replace(candidate, node=replace(candidate.node, occupants=self._occupants[name]))

    def plan_afresh(self, name: str) -> None:
        """Have the node's next plan rest on a fresh read."""
        self._plans.pop(name, None)
        self.just_written.add(name)

    def take(self, name: str) -> None:
        """Remove a node whose visit begins."""
        del self.pending[name]
        self._plans.pop(name, None)
        self._occupants.pop(name, None)

    def postpone(self, name: str, refusal: Refusal) -> None:
        self.pending[name], self.refusals[name] = refusal.result, refusal
        if not refusal.may_pass:
            self.finish(name, refusal.result)

    def finish(self, name: str, result: NodeResult) -> None:
        del self.pending[name]
        self.just_written.discard(name)
        self._journal.passed_over(name)
        self._outcome.add(name, result)

    def skip_pending(self, result: NodeResult | None = None) -> None:
        for name, own in list(self.pending.items()):
            self.finish(name, result or own)
