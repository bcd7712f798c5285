"""Ends a visit: releases, holds, fails or gives back its node, and reports what the visit did."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status
from ..._common.text import listed, shortened
from ..._gpu.fleet import GpuNode
from ..._kube.objects import Json, Node
from ..goals import Goal
from ..model import NodeView, Run, repairs_hardware
from ..running.parts import Engine
from ..running.quarantine import quarantine_visited
from ..running.rack_guard import kept_closed, kept_closed_on_return
from ..stored.marks import change_of, with_metadata
from ..stored.record import Phase, Record, readable_record
from . import results
from .bookkeeping import annotations_of_works, note_verified
from .claim import given_back
from .claimed import NodeLost
from .recorder import LONGEST_CAUSE, Recorder
from .release import Release
from .visit import (
    FailNode,
    Leave,
    Visit,
)


@dataclass(frozen=True)
class Ending:
    result: NodeResult
    proven: tuple[Goal, ...] = ()
    plans_again: bool = False  # the node may need more than this visit gave it
    lost: tuple[Goal, ...] = ()  # for Run.lost


class Finisher:
    """Ends one visit. Every public method except `give_back` sets `ending`."""

    def __init__(self, engine: Engine, visit: Visit, recorder: Recorder) -> None:
        self._engine, self._cluster, self._clock = engine, engine.cluster, engine.clock
        self._visit, self._recorder = visit, recorder
        self.ending: Ending | None = None

    def end(self, result: NodeResult, plans_again: bool = False, lost: tuple[Goal, ...] = ()) -> None:
        """End a visit that did not reach all its goals. The result and the diff still say what it cost."""
        evicted = self._visit.evictions.evicted.values()
        self._engine.outcome.diff += results.changes(self._visit.name, (), evicted)
        for left in () if plans_again else self._visit.plan.left:
            self._engine.outcome.add(self._visit.name, left)
        result = results.naming_evictions(result, evicted).merged_with(self._disturbed())
        self.ending = Ending(result, plans_again=plans_again, lost=lost)

    def leave(self, command: Leave, node: NodeView, run: Run) -> None:
        self.give_back(node.gpu, run, command.result.reason.removeprefix("given back: ") or "it is planned again")
        self.end(command.result, command.plans_again)

    def give_back(self, gpu: GpuNode, run: Run, why: str) -> None:
        """Leave the node as we found it: in service, or with an earlier run's record."""
        visit, marks, node = self._visit, self._engine.marks, gpu.node
        if visit.is_claimed:
            record = readable_record(node)
            closed = record and kept_closed(self._cluster, gpu, record, visit.options.rack_label)

            def change(now: Node, own: Record) -> Json:
                return marks.replacing(now, own, given_back(own, visit.earlier, visit.holds) or (closed and closed[0]))

            written = self._recorder.write(node, run, change)
            self._cluster.record_event(written, readable_record(written), f"given back: {why}")
        elif visit.has_lifted_taint:
            self._cluster.update_node(
                node, lambda now: marks.recording(now, own) if (own := readable_record(now)) else None
            )

    def fail_node(self, command: FailNode, node: NodeView, run: Run) -> None:
        """Store the failure, and leave the node cordoned.

        The ledger is written first, so that the goal stops even if the node is removed before its record is written.
        """
        visit, goals, cause = self._visit, command.goals, shortened(command.cause, LONGEST_CAUSE)
        if not command.is_final and self._escalate(goals, cause, node, run):
            return
        self._recorder.remember(goals, cause, command.code, run)
        with suppress(NodeLost):
            quarantine_visited(self._engine, node, self._recorder, run)
            self._recorder.advance(
                node.node, run, Phase.FAILED, goals[-1], goals, cause, command.code is Code.TEST_FAILED
            )
        text = f"{listed(goal.described for goal in goals)} failed ({cause}); it stays cordoned"
        passed = [action for action in visit.performed if action.goal not in goals]
        self._engine.outcome.add(visit.name, results.performed(passed, ()))
        self._engine.outcome.diff += results.changes(visit.name, passed, ())
        self.end(NodeResult.of(Status.FAILED, command.code, text, command.finding))

    def _escalate(self, goals: tuple[Goal, ...], cause: str, node: NodeView, run: Run) -> bool:
        """Put the node back under its hold if its work has a heavier action, whose drain the scheduler must allow."""
        visit, marks = self._visit, self._engine.marks
        if not visit.performed or goals != ((action := visit.performed[-1]).goal,):
            return False
        if (notes := self._engine.rollout.work_for(action.goal).escalate(action, node, cause)) is None:
            return False

        def change(now: Node, own: Record) -> Json:
            held = replace(own, phase=Phase.HELD, since=(visit.earlier or own).since)
            return with_metadata(marks.recording(now, held), "annotations", notes)

        written = self._recorder.write(node.node, run, change)
        result = NodeResult.of(
            Status.CHANGED, Code.QUARANTINED, f"the repair did not cure it, so a stronger one is needed ({cause})"
        )
        self._cluster.record_event(written, readable_record(written), result.reason)
        self.end(result, plans_again=True)
        return True

    def hold(self, node: NodeView, run: Run) -> None:
        visit, holds = self._visit, [self._visit.plan.hold or ""]
        self._recorder.forget(run, lambda failure: failure.drains > 0)
        written = self._recorder.edit(node.node, run, lambda own: replace(own, phase=Phase.HELD).holding(holds))
        visit.todo, visit.performed = (), visit.todo
        self._succeed(written, OK)

    def release(self, command: Release, node: NodeView, run: Run) -> None:
        visit, kinds = self._visit, {"", *(action.goal.kind for action in self._visit.performed)}
        if visit.performed:
            self._recorder.forget(run, lambda failure: failure.work in kinds)
        note_verified(self._cluster, visit, node.node, self._engine.rollout, self._clock.now())
        if reservation := self._reservation_for_rack(node, command):
            command, visit.has_left_work = Release(reservation, stays_cordoned=True), True
        annotations = annotations_of_works(visit, node, self._engine.rollout)
        patch = with_metadata(command.patch_for(node.node, self._engine.marks), "annotations", annotations)
        written = self._recorder.write_if_unchanged(node, patch)
        if visit.plan.returning or not visit.is_claimed:
            self._engine.outcome.diff.append(change_of(node.node, patch))
        if visit.plan.returning:
            self._succeed(written, command.result(visit.name))
            return
        adopted = results.verified(visit.earlier) if visit.earlier and not visit.plan.actions else OK
        self._succeed(written, adopted.merged_with(command.after_rollout(visit.name)))

    def _reservation_for_rack(self, node: NodeView, release: Release) -> Record | None:
        """Return the reservation that must take the release's place, so that the node's rack keeps one driver."""
        record, request, label = node.record, self._visit.plan.returning, self._visit.options.rack_label
        if record is None or release.stays_cordoned:
            return None
        if request and not request.verify:
            return None
        if request or (repairs_hardware(self._visit.performed) and len(self._visit.performed) == 1):
            return kept_closed_on_return(self._cluster, node.gpu, record, label)
        closed = kept_closed(self._cluster, node.gpu, record, label)
        return closed[0] if closed else None

    def _succeed(self, node: Node, result: NodeResult) -> None:
        visit, evicted = self._visit, self._visit.evictions.evicted.values()
        holders = NodeResult.noting(results.holders_finding(visit.name, visit.evictions.holders))
        result = results.performed(visit.performed, evicted).merged_with(result).merged_with(holders)
        result = result.merged_with(visit.test_result).merged_with(self._disturbed())
        self._engine.outcome.diff += results.changes(visit.name, visit.performed, evicted)
        self._cluster.record_event(node, readable_record(node), result.reason)
        plans_again = visit.has_left_work and not (visit.plan.returning or visit.plan.hold)
        self.ending = Ending(result, tuple(action.goal for action in visit.performed), plans_again)

    def _disturbed(self) -> NodeResult:
        evictions = self._visit.evictions
        return results.disturbed(evictions.evicted.values(), evictions.jobs, self._clock.now())
