"""Carrying out the scheduler's answer for one round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._common.codes import Code
from ..._common.outcome import merged
from ..model import NodePlan, NodeView
from ..scheduling.arrange import Arrangement
from ..scheduling.batches import Batch
from ..scheduling.budget import Usage
from ..scheduling.candidate import Candidate, Refusal
from ..scheduling.schedule import admit
from ..visiting.claim import Claim
from ..visiting.visits import Visits
from .backlog import Backlog
from .guard import RecordKeeper
from .parts import Engine
from .rack_guard import kept_closed
from .reserve import lifting, reservation_for, still_reserved, write_reservations
from .steering import Steering, evicts_replaceable_pods


class Dispatcher:
    def __init__(
        self, engine: Engine, backlog: Backlog, visits: Visits, keeper: RecordKeeper, steering: Steering
    ) -> None:
        self._engine, self._cluster, self._rollout = engine, engine.cluster, engine.rollout
        self._backlog, self._visits, self._keeper, self._steering = backlog, visits, keeper, steering
        self._run = visits.run()  # as of the round's start or its latest claim; no visit moves during a round

    def carry_out(self, arrangement: Arrangement, candidates: Sequence[Candidate], usage: Usage) -> bool:
        """Lift reservations, start batches and reserve nodes, in that order, so the budget holds at every write.

        Return whether another round should follow soon, because of a reservation or a claim that came to nothing.
        """
        self._run = self._visits.run()
        has_lifted, has_tried = self._postpone_waiting(arrangement, candidates, usage), False
        for batch in arrangement.starts:
            has_tried |= self._start(batch, usage)
        offered = (member for batch in arrangement.starts for member in batch.members)
        if any(member.name in self._visits.runners and evicts_replaceable_pods(member) for member in offered):
            self._steering.away_from(each for each in candidates if each.name in self._backlog.pending)
        wanted = [(m, record) for m in arrangement.reserved.values() if (record := reservation_for(m, usage))]
        if wanted and not has_tried and not self._visits.run().is_stopped:
            write_reservations(self._engine, wanted, {*usage.out, *usage.reserved, *self._visits.runners})
            return True
        return has_tried or has_lifted

    def _postpone_waiting(self, arrangement: Arrangement, candidates: Sequence[Candidate], usage: Usage) -> bool:
        """Postpone the nodes that do not start, and lift the reservations that end. Return whether any was lifted."""
        has_lifted = False
        for member in (each for each in candidates if each.name in arrangement.waits):
            refusal = arrangement.waits[member.name]
            refusal = replace(refusal, result=merged(refusal.result, *member.plan.left))
            if not member.is_reserved or member.name in arrangement.reserved:
                self._backlog.postpone(member.name, refusal)
            elif self.lift(member.node, refusal):
                usage.unreserve([member.name])
                has_lifted = True
        return has_lifted

    def _start(self, batch: Batch, usage: Usage) -> bool:
        """Claim the members. No visit moves before the round ends, so none evicts until all have been claimed."""
        has_tried = False
        for member in batch.members:
            has_tried |= self._act_on(member, usage)
            if member.name not in self._visits.runners and batch.membership and batch.is_indivisible:
                self._visits.broken_batches.add(batch.membership.key)
                text = f"the nodes of {batch.membership.key} go out together, and wait for {member.name}"
                for name in batch.names[batch.names.index(member.name) + 1 :]:
                    self._backlog.postpone(name, Refusal.for_now(Code.BATCH_WAITING, text))
                break
        return has_tried

    def lift(self, node: NodeView, refusal: Refusal) -> bool:
        """Lift the node's reservation, unless its rack needs the node closed. Return whether it was lifted."""
        if (record := node.record) is None:
            return False
        if closed := kept_closed(self._cluster, node.gpu, record, self._rollout.targets[node.name].rollout.rack_label):
            self._backlog.pending[node.name] = merged(still_reserved(record, closed[1]), refusal.result)
            return False
        self._keeper.write(node.node, lifting(record))
        self._backlog.postpone(node.name, refusal)
        return True

    def _act_on(self, candidate: Candidate, usage: Usage) -> bool:
        """Start, finish or postpone a node. Return whether a claim came to nothing, and is worth another try."""
        admitted = admit(candidate, usage, self._run)
        if candidate.plan.actions and (isinstance(admitted, NodePlan) or admitted.rests_on_pods):
            candidate = self._backlog.with_fresh_pods(candidate)
            admitted = admit(candidate, usage, self._run)
        if isinstance(admitted, Refusal):
            self._postpone(candidate, admitted)
        elif not admitted.needs_claim:
            self._begin(admitted, candidate, None)
        elif not self._visits.run().is_stopped:
            self._claim(candidate, usage)
        return candidate.name in self._backlog.just_written

    def _claim(self, candidate: Candidate, usage: Usage) -> None:
        answer = self._engine.claimer.claim(candidate, partial(self._plan_to_claim, candidate.plan), self._run)
        if isinstance(answer, Claim):
            self._begin(answer.plan, candidate, answer)
            usage.take(answer.before.node, answer.plan)
        else:
            self._backlog.plan_afresh(candidate.name)
            self._postpone(candidate, answer)

    def _begin(self, plan: NodePlan, candidate: Candidate, claim: Claim | None) -> None:
        self._visits.begin(plan, candidate, claim)
        self._run = self._visits.run()

    def _postpone(self, candidate: Candidate, refusal: Refusal) -> None:
        # The next round decides about the reservation of a node that has just been given a job, or paused.
        is_outdated = (candidate.options.reserves or candidate.is_reserved) and not refusal.may_pass
        result, may_pass = merged(refusal.result, *candidate.plan.left), refusal.may_pass or is_outdated
        self._backlog.postpone(candidate.name, replace(refusal, result=result, may_pass=may_pass))
        if is_outdated and candidate.plan.actions:
            self._backlog.plan_afresh(candidate.name)

    def _plan_to_claim(self, expected: NodePlan, node: NodeView) -> NodePlan | None:
        """Plan the node again for its claim. Return None if it no longer needs that kind of visit."""
        plan = self._backlog.plan_node(node)
        is_alike = isinstance(plan, NodePlan) and plan.needs_claim and bool(plan.actions) == bool(expected.actions)
        return plan if isinstance(plan, NodePlan) and is_alike else None
