"""Carrying out the commands of one visit."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status
from ..._common.text import listed, shortened
from ..._gpu.fleet import GpuNode
from ..._kube.objects import Json, Node
from ..._kube.pods import Pod
from ..goals import Goal
from ..interfaces import Task
from ..model import NodePlan, NodeView, Retarget, Run, drain_for, repairs_hardware, without
from ..planning.plan import plan_follow_up
from ..running.parts import Engine
from ..running.quarantine import quarantine_visited
from ..running.rack_guard import kept_closed, kept_closed_on_return
from ..scheduling.candidate import Candidate, Refusal
from ..stored.marks import change_of, with_metadata, without_held_taint
from ..stored.record import Phase, Record, readable_record
from . import results
from .bookkeeping import note_evictions, note_verified
from .claim import Claim, given_back
from .claimed import NodeLost, OwnNode
from .recorder import Recorder
from .release import Release
from .tester import Tester
from .visit import (
    Command,
    Drop,
    EndTest,
    Evict,
    Extend,
    FailDrain,
    FailNode,
    ForceDelete,
    Leave,
    LiftTaint,
    Lose,
    Perform,
    Proceed,
    RemoveLeftovers,
    RestoreCordon,
    Stage,
    StartTest,
    Stop,
    Visit,
)

RETRY_EVICTIONS_EVERY = 2.0
LONGEST_CAUSE = 800
ADOPTED_TIMEOUT = 1800  # for an interrupted run's node, whose own limit is not recorded
HEARTBEAT_TIMEOUT = 60  # for a failed node that works again, which lacks nothing else


@dataclass(frozen=True)
class Ending:
    result: NodeResult
    proven: tuple[Goal, ...] = ()
    plans_again: bool = False  # the node may need more than this visit gave it
    lost: tuple[Goal, ...] = ()  # for Run.lost


class Executor:
    """Each command is executed on the fresh view that it was decided on."""

    def __init__(self, engine: Engine, visit: Visit) -> None:
        self.visit, self._engine, self._cluster, self._clock = visit, engine, engine.cluster, engine.clock
        self._recorder = Recorder(engine, visit)
        self.tester = Tester(engine, visit)
        self.action: tuple[Task[None], OwnNode] | None = None
        self.evicting: list[tuple[Pod, Task[str | None]]] = []
        self.is_queued = False  # further actions wait for their turn
        self.ending: Ending | None = None
        self._has_left_work = bool(visit.plan.left) or not visit.plan.actions
        self._handlers: dict[type, Callable[[Any, NodeView, Run], None]] = {
            RestoreCordon: self._restore_cordon,
            LiftTaint: self._lift_taint,
            Evict: self._evict,
            ForceDelete: self._force_delete,
            Perform: self._perform,
            Retarget: self._retarget,
            Proceed: self._proceed,
            Extend: self._extend,
            StartTest: lambda _, node, run: self.tester.start(node),
            EndTest: self._end_test,
            RemoveLeftovers: self._remove_leftovers,
            Drop: self._drop,
            Stop: self._stop,
            Leave: self._leave,
            FailDrain: self._fail_drain,
            FailNode: self._fail_node,
            Release: self._release,
        }

    def begin(self, claim: Claim | None) -> None:
        """Start the visit's first stage. A visit that only verifies a node under its record has no claim."""
        if claim:
            self._take_over(claim)
        if not self.visit.todo:
            self._begin_verifying()

    def execute(self, command: Command, node: NodeView | None, run: Run) -> None:
        """Raises NodeLost if the node's record is no longer the one that the command was decided on."""
        if isinstance(command, Lose):
            self._recorder.remember(command.goals, command.result.reason, Code.CANARY_LOST, run)
            self.end(command.result, lost=command.excused)
        elif node:
            self._handlers[type(command)](command, node, run)

    def finish_action(self, node: Node, run: Run) -> None:
        """Record that the action has been performed. Its deadline runs on."""
        self._recorder.advance(node, run, Phase.VERIFYING)

    def end(self, result: NodeResult, plans_again: bool = False, lost: tuple[Goal, ...] = ()) -> None:
        """End a visit that did not reach all its goals. The result and the diff still say what it cost."""
        evicted = self.visit.evictions.evicted.values()
        self._engine.outcome.diff += results.changes(self.visit.name, (), evicted)
        for left in () if plans_again else self.visit.plan.left:
            self._engine.outcome.add(self.visit.name, left)
        result = results.naming_evictions(result, evicted).merged_with(self._disturbed())
        self.ending = Ending(result, plans_again=plans_again, lost=lost)

    def give_back(self, gpu: GpuNode, run: Run, why: str) -> None:
        """Leave the node as we found it: in service, or with an earlier run's record."""
        visit, marks, node = self.visit, self._engine.marks, gpu.node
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

    def _take_over(self, claim: Claim) -> None:
        visit, record = self.visit, readable_record(claim.node)
        if not visit.is_claimed and record:
            visit.is_claimed, visit.earlier, visit.holds = True, claim.before.record, record.holds
            self._recorder.announce(claim.node)
        self._engine.outcome.changed = True
        visit.todo = claim.plan.actions
        visit.options = replace(visit.options, drain=drain_for(visit.todo, visit.options.drain))
        if visit.todo:
            visit.begin(Stage.DRAINING, self._clock.monotonic(), visit.options.drain.timeout)

    def _begin_verifying(self) -> None:
        visit, request = self.visit, self.visit.plan.returning
        default = ADOPTED_TIMEOUT if visit.is_claimed else HEARTBEAT_TIMEOUT
        limit = request.timeout if request else visit.options.node_timeout or default
        visit.begin(Stage.VERIFYING, self._clock.monotonic(), limit)

    def _restore_cordon(self, command: RestoreCordon, node: NodeView, run: Run) -> None:
        def change(now: Node) -> Json | None:
            if now.cordoned or not (record := readable_record(now)):
                return None
            forgets = command.forgets_foreign_cordon and record.run == run.id
            return self._engine.marks.recording(now, replace(record, was_cordoned=False) if forgets else record)

        self.visit.restored_at.append(self._clock.monotonic())
        self._cluster.update_node(node.node, change)

    def _lift_taint(self, command: LiftTaint, node: NodeView, run: Run) -> None:
        self.visit.has_lifted_taint = True
        self._cluster.update_node(node.node, without_held_taint)

    def _evict(self, command: Evict, node: NodeView, run: Run) -> None:
        """Evict side by side, because some disruption budgets open only after other pods have left."""
        evictions, bypasses = self.visit.evictions, self.visit.options.drain.disable_eviction
        if not evictions.known:
            note_evictions(self._cluster, self.visit, command.pods, self._clock.now())
        evictions.known = evictions.known or {pod.uid for pod in (node.occupants.pods if node.occupants else ())}
        evictions.retry_at = self._clock.monotonic() + RETRY_EVICTIONS_EVERY
        self.evicting = [
            (pod, self._cluster.start(partial(self._cluster.evict, pod, bypasses))) for pod in command.pods
        ]
        self.visit.is_busy = True

    def _force_delete(self, command: ForceDelete, node: NodeView, run: Run) -> None:
        for pod in command.pods:
            self._cluster.delete(pod, force=True)
            self.visit.forced.append(pod)
            self._engine.rollout.deletions.used += 1
        result = results.force_deleted(command.pods)
        self._engine.outcome.add(node.name, result)
        self._engine.journal.say(node.name, result.reason)

    def _perform(self, command: Perform, node: NodeView, run: Run) -> None:
        visit, action = self.visit, self.visit.todo[0]
        visit.evictions.holders = list(command.holders)
        self._cluster.stop_watching(node.name)
        if action.hold:
            self._hold(node, run)
            return
        written = self._recorder.advance(node.node, run, Phase.APPLYING, action.goal, visit.goals, expected=node)
        visit.todo, visit.performed = visit.todo[1:], (*visit.performed, action)
        visit.begin(Stage.APPLYING, self._clock.monotonic(), visit.options.node_timeout or action.timeout)
        visit.baseline, visit.is_tested = replace(visit.baseline, after_person=False), False
        own, work = (
            OwnNode(self._cluster, self._clock, visit, written, run.id),
            self._engine.rollout.work_for(action.goal),
        )
        self.action, visit.is_busy = (self._cluster.start(partial(work.perform, action, own)), own), True

    def _hold(self, node: NodeView, run: Run) -> None:
        visit, holds = self.visit, [self.visit.plan.hold or ""]
        self._recorder.forget(run, lambda failure: failure.drains > 0)
        written = self._recorder.write(
            node.node,
            run,
            lambda now, own: self._engine.marks.recording(now, replace(own, phase=Phase.HELD).holding(holds)),
        )
        visit.todo, visit.performed = (), visit.todo
        self._succeed(written, OK)

    def _retarget(self, command: Retarget, node: NodeView, run: Run) -> None:
        visit, goal = self.visit, command.action.goal
        visit.performed = (*visit.performed[:-1], command.action)
        self._recorder.advance(node.node, run, Phase.VERIFYING, goal, visit.goals)

    def _proceed(self, command: Proceed, node: NodeView, run: Run) -> None:
        self._note_layout(node, run)
        self.visit.begin(Stage.DRAINING, self._clock.monotonic(), self.visit.options.drain.timeout)

    def _extend(self, command: Extend, node: NodeView, run: Run) -> None:
        visit, engine = self.visit, self._engine

        def replan(fresh: NodeView) -> NodePlan | None:
            plan = plan_follow_up(fresh, engine.rollout, {*visit.goals, *visit.declined})
            return plan if isinstance(plan, NodePlan) and fresh.record == node.record else None

        if visit.is_claimed:
            self._note_layout(node, run)
        verified = [action.goal for action in visit.performed] if command.awaited is None else []
        run = replace(run, proven=run.proven.union(verified))
        claim = engine.claimer.claim(Candidate(command.plan, node, visit.options), replan, run)
        self.is_queued = isinstance(claim, Refusal) and claim.may_pass and command.awaited is not None
        if isinstance(claim, Claim):
            self._has_left_work |= bool(claim.plan.left)
            self._take_over(claim)
        elif self.is_queued:
            engine.journal.waiting(visit.name, "queued", claim.result.reason)
            if claim.result.code is Code.MAX_PARALLEL:  # another node's work must not use up this node's time
                visit.deadline = self._clock.monotonic() + visit.limit
        elif visit.plan.returning:
            self._stop(Stop(claim.result), node, run)
        else:
            visit.declined.update(command.plan.goals)
            self._has_left_work = True

    def _end_test(self, command: EndTest, node: NodeView, run: Run) -> None:
        if (cause := self.tester.end(command)) is None:
            self._begin_verifying()
        elif self.visit.has_changed_node:
            failure = FailNode(Code.TEST_FAILED, cause, self.visit.applied_goals, is_final=command.pod is None)
            self._fail_node(failure, node, run)
        else:
            self._recorder.note_failed_test(node.node, shortened(cause, LONGEST_CAUSE))
            self._leave(Leave(NodeResult.of(Status.FAILED, Code.TEST_FAILED, f"it stays cordoned: {cause}")), node, run)

    def _remove_leftovers(self, command: RemoveLeftovers, node: NodeView, run: Run) -> None:
        for pod in command.pods:
            self._cluster.delete(pod)
        self._engine.outcome.changed = True

    def _drop(self, command: Drop, node: NodeView, run: Run) -> None:
        visit = self.visit
        visit.todo, self._has_left_work = without(visit.todo, visit.todo[0]), True
        if visit.is_untouched:
            self._recorder.write(
                node.node,
                run,
                lambda now, own: self._engine.marks.recording(now, own.working_on(visit.goals[0], visit.goals)),
            )
        else:
            self._resume_verifying()

    def _stop(self, command: Stop, node: NodeView, run: Run) -> None:
        visit = self.visit
        if visit.is_claimed and not visit.plan.returning:
            quarantine_visited(self._engine, node, self._recorder, run)
        if visit.plan.returning and not visit.performed:
            text = "its MIG layout is not restored, so it stays cordoned"
            self._engine.outcome.add(visit.name, command.result)
            self._leave(Leave(NodeResult.of(Status.FAILED, Code.NOT_VERIFIED, text)), node, run)
        elif visit.is_untouched:
            self._leave(Leave(command.result, command.plans_again), node, run)
        else:
            if not command.plans_again:
                self._engine.outcome.add(visit.name, command.result)
            visit.declined.update(action.goal for action in visit.todo)
            visit.todo, self._has_left_work = (), command.plans_again
            self._resume_verifying()

    def _resume_verifying(self) -> None:
        self._cluster.stop_watching(self.visit.name)
        if self.visit.stage is Stage.DRAINING:
            self._begin_verifying()

    def _leave(self, command: Leave, node: NodeView, run: Run) -> None:
        self.give_back(node.gpu, run, command.result.reason.removeprefix("given back: ") or "it is planned again")
        self.end(command.result, command.plans_again)

    def _fail_drain(self, command: FailDrain, node: NodeView, run: Run) -> None:
        visit, cause = self.visit, shortened(command.cause, LONGEST_CAUSE)
        goals, earlier = [action.goal for action in visit.todo], visit.plan.failed_drain
        self._recorder.remember(goals, cause, command.code, run, drains=1 + (earlier.drains if earlier else 0))
        text = f"{listed(goal.described for goal in goals)} failed ({cause})"
        if visit.is_untouched:
            had_record = visit.earlier is not None and not visit.earlier.is_reservation
            was_cordoned = had_record or (node.record is not None and node.record.was_cordoned)
            stays = "it stays cordoned, as it was" if was_cordoned else "our cordon is lifted"
            text += f"; nothing else was changed, and {stays}"
        self._stop(Stop(NodeResult.of(Status.FAILED, command.code, text)), node, run)

    def _fail_node(self, command: FailNode, node: NodeView, run: Run) -> None:
        """The ledger comes first: it stops the goal even if the node is removed before its record is written."""
        visit, goals, cause = self.visit, command.goals, shortened(command.cause, LONGEST_CAUSE)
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
        visit, marks = self.visit, self._engine.marks
        if not visit.performed or goals != ((action := visit.performed[-1]).goal,):
            return False
        if (notes := self._engine.rollout.work_for(action.goal).escalate(action, node, cause)) is None:
            return False

        def change(now: Node, own: Record) -> Json:
            held = replace(own, phase=Phase.HELD, since=(visit.earlier or own).since)
            return with_metadata(marks.recording(now, held), "annotations", notes)

        written = self._recorder.write(node.node, run, change)
        result = NodeResult.of(Status.CHANGED, Code.QUARANTINED, f"it needs a heavier remedy ({cause})")
        self._cluster.record_event(written, readable_record(written), result.reason)
        self.end(result, plans_again=True)
        return True

    def _release(self, command: Release, node: NodeView, run: Run) -> None:
        visit, kinds = self.visit, {"", *(action.goal.kind for action in self.visit.performed)}
        if visit.performed:
            self._recorder.forget(run, lambda failure: failure.work in kinds)
        note_verified(self._cluster, visit, node.node, self._engine.rollout, self._clock.now())
        if reservation := self._reservation_for_rack(node, command):
            command, self._has_left_work = Release(reservation, stays_cordoned=True), True
        patch = with_metadata(command.patch_for(node.node, self._engine.marks), "annotations", self._annotations(node))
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
        record, request, label = node.record, self.visit.plan.returning, self.visit.options.rack_label
        if record is None or release.stays_cordoned:
            return None
        if request and not request.verify:
            return None
        if request or (repairs_hardware(self.visit.performed) and len(self.visit.performed) == 1):
            return kept_closed_on_return(self._cluster, node.gpu, record, label)
        closed = kept_closed(self._cluster, node.gpu, record, label)
        return closed[0] if closed else None

    def _succeed(self, node: Node, result: NodeResult) -> None:
        visit, evicted = self.visit, self.visit.evictions.evicted.values()
        holders = NodeResult.noting(results.holders_finding(visit.name, visit.evictions.holders))
        result = results.performed(visit.performed, evicted).merged_with(result).merged_with(holders)
        result = result.merged_with(self.tester.result).merged_with(self._disturbed())
        self._engine.outcome.diff += results.changes(visit.name, visit.performed, evicted)
        self._cluster.record_event(node, readable_record(node), result.reason)
        plans_again = self._has_left_work and not (visit.plan.returning or visit.plan.hold)
        self.ending = Ending(result, tuple(action.goal for action in visit.performed), plans_again)

    def _disturbed(self) -> NodeResult:
        evictions = self.visit.evictions
        return results.disturbed(evictions.evicted.values(), evictions.jobs, self._clock.now())

    def _annotations(self, node: NodeView) -> dict[str, str]:
        """Return what the works note on a node once their actions are done, also those of an earlier run."""
        visit, rollout = self.visit, self._engine.rollout
        is_verified = visit.plan.returning is None or visit.plan.returning.verify
        begun = visit.earlier.unverified if visit.earlier and is_verified else {}
        works = [rollout.work_for(action.goal) for action in (*visit.plan.resumed, *visit.performed)]
        works += [work for work in rollout.works if work.kind in begun and work.plan(node) == OK]
        return {key: value for work in works for key, value in work.annotations(node).items()}

    def _note_layout(self, node: NodeView, run: Run) -> None:
        """Write the notes before a further action, which may fail and leave no later moment for them."""
        notes = self._annotations(node) if node.diagnosis is None else {}
        if not notes.items() <= node.node.annotations.items():
            self._recorder.write(node.node, run, lambda now, own: {"metadata": {"annotations": notes}})
