"""Carries out the commands of one visit. Evictions, the test and the visit's end each have a file of their own."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Callable

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.text import listed, shortened
from ..._kube.objects import Json, Node
from ..interfaces import Task
from ..model import NodePlan, NodeView, Retarget, Run, drain_for, without
from ..planning.plan import plan_follow_up
from ..running.parts import Engine
from ..running.quarantine import quarantine_visited
from ..scheduling.candidate import Candidate, Refusal
from ..stored.marks import without_held_taint
from ..stored.record import Phase, readable_record
from . import results
from .bookkeeping import annotations_of_works
from .claim import Claim
from .claimed import OwnNode
from .evictor import Evictor
from .finish import Finisher
from .recorder import LONGEST_CAUSE, Recorder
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

ADOPTED_TIMEOUT = 1800  # for an interrupted run's node, whose own limit is not recorded
HEARTBEAT_TIMEOUT = 60  # for a failed node that works again, which lacks nothing else


class Executor:
    """Executes each command on the fresh view that the command was decided on."""

    def __init__(self, engine: Engine, visit: Visit) -> None:
        self.visit, self._engine, self._cluster, self._clock = visit, engine, engine.cluster, engine.clock
        self._recorder = Recorder(engine, visit)
        self.evictor, self.tester = Evictor(engine, visit), Tester(engine, visit)
        self.finisher = Finisher(engine, visit, self._recorder)
        self.action: tuple[Task[None], OwnNode] | None = None
        self.is_queued = False  # further actions wait for their turn
        self._handlers: dict[type, Callable[[Any, NodeView, Run], None]] = {
            RestoreCordon: self._restore_cordon,
            LiftTaint: self._lift_taint,
            Evict: lambda command, node, run: self.evictor.start(command.pods, node),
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
            Leave: self.finisher.leave,
            FailDrain: self._fail_drain,
            FailNode: self.finisher.fail_node,
            Release: self.finisher.release,
        }

    def begin(self, claim: Claim | None) -> None:
        """Start the visit's first stage. A visit that only verifies a node under its record has no claim."""
        self.visit.has_left_work = bool(self.visit.plan.left) or not self.visit.plan.actions
        if claim:
            self._take_over(claim)
        if not self.visit.todo:
            self._begin_verifying()

    def execute(self, command: Command, node: NodeView | None, run: Run) -> None:
        """Execute a command. Raises NodeLost if the node's record is no longer the one that it was decided on."""
        if isinstance(command, Lose):
            self._recorder.remember(command.goals, command.result.reason, Code.CANARY_LOST, run)
            self.finisher.end(command.result, lost=command.excused)
        elif node:
            self._handlers[type(command)](command, node, run)

    def finish_action(self, node: Node, run: Run) -> None:
        """Record that the action has been performed. Its deadline runs on."""
        self._recorder.advance(node, run, Phase.VERIFYING)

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
            self.finisher.hold(node, run)
            return
        written = self._recorder.advance(node.node, run, Phase.APPLYING, action.goal, visit.goals, expected=node)
        visit.todo, visit.performed = visit.todo[1:], (*visit.performed, action)
        visit.begin(Stage.APPLYING, self._clock.monotonic(), visit.options.node_timeout or action.timeout)
        visit.baseline, visit.is_tested = replace(visit.baseline, after_person=False), False
        own = OwnNode(self._cluster, self._clock, visit, replace(node.gpu, node=written), run.id)
        work = self._engine.rollout.work_for(action.goal)
        self.action, visit.has_task = (self._cluster.start(partial(work.perform, action, own)), own), True

    def _retarget(self, command: Retarget, node: NodeView, run: Run) -> None:
        visit, goal = self.visit, command.action.goal
        visit.performed = (*visit.performed[:-1], command.action)
        self._recorder.advance(node.node, run, Phase.VERIFYING, goal, visit.goals)

    def _proceed(self, command: Proceed, node: NodeView, run: Run) -> None:
        self._write_annotations(node, run)
        self.visit.begin(Stage.DRAINING, self._clock.monotonic(), self.visit.options.drain.timeout)

    def _extend(self, command: Extend, node: NodeView, run: Run) -> None:
        visit, engine = self.visit, self._engine

        def replan(fresh: NodeView) -> NodePlan | None:
            plan = plan_follow_up(fresh, engine.rollout, {*visit.goals, *visit.declined})
            return plan if isinstance(plan, NodePlan) and fresh.record == node.record else None

        if visit.is_claimed:
            self._write_annotations(node, run)
        verified = [action.goal for action in visit.performed] if command.awaited is None else []
        run = replace(run, proven=run.proven.union(verified))
        claim = engine.claimer.claim(Candidate(command.plan, node, visit.options), replan, run)
        self.is_queued = isinstance(claim, Refusal) and claim.may_pass and command.awaited is not None
        if isinstance(claim, Claim):
            visit.has_left_work |= bool(claim.plan.left)
            self._take_over(claim)
        elif self.is_queued:
            engine.journal.waiting(visit.name, "queued", claim.result.reason)
            if claim.result.code is Code.MAX_PARALLEL:  # another node's work must not use up this node's time
                visit.deadline = self._clock.monotonic() + visit.limit
        elif visit.plan.returning:
            self._stop(Stop(claim.result), node, run)
        else:
            visit.declined.update(command.plan.goals)
            visit.has_left_work = True

    def _end_test(self, command: EndTest, node: NodeView, run: Run) -> None:
        if (cause := self.tester.end(command)) is None:
            self._begin_verifying()
        elif self.visit.has_changed_node:
            failure = FailNode(Code.TEST_FAILED, cause, self.visit.applied_goals, is_final=command.pod is None)
            self.finisher.fail_node(failure, node, run)
        else:
            self._recorder.note_failed_test(node.node, shortened(cause, LONGEST_CAUSE))
            self.finisher.leave(
                Leave(NodeResult.of(Status.FAILED, Code.TEST_FAILED, f"it stays cordoned: {cause}")), node, run
            )

    def _remove_leftovers(self, command: RemoveLeftovers, node: NodeView, run: Run) -> None:
        for pod in command.pods:
            self._cluster.delete(pod)
        self._engine.outcome.changed = True

    def _drop(self, command: Drop, node: NodeView, run: Run) -> None:
        visit = self.visit
        visit.todo, visit.has_left_work = without(visit.todo, visit.todo[0]), True
        if visit.is_untouched:
            self._recorder.edit(node.node, run, lambda own: own.working_on(visit.goals[0], visit.goals))
        else:
            self._resume_verifying()

    def _stop(self, command: Stop, node: NodeView, run: Run) -> None:
        visit = self.visit
        if visit.is_claimed and not visit.plan.returning:
            quarantine_visited(self._engine, node, self._recorder, run)
        if visit.plan.returning and not visit.performed:
            text = "its MIG layout is not restored, so it stays cordoned"
            self._engine.outcome.add(visit.name, command.result)
            self.finisher.leave(Leave(NodeResult.of(Status.FAILED, Code.NOT_VERIFIED, text)), node, run)
        elif visit.is_untouched:
            self.finisher.leave(Leave(command.result, command.plans_again), node, run)
        else:
            if not command.plans_again:
                self._engine.outcome.add(visit.name, command.result)
            visit.declined.update(action.goal for action in visit.todo)
            visit.todo, visit.has_left_work = (), command.plans_again
            self._resume_verifying()

    def _resume_verifying(self) -> None:
        self._cluster.stop_watching(self.visit.name)
        if self.visit.stage is Stage.DRAINING:
            self._begin_verifying()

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

    def _write_annotations(self, node: NodeView, run: Run) -> None:
        """Write the works' annotations before a further action, which may fail and leave no later moment for them."""
        notes = annotations_of_works(self.visit, node, self._engine.rollout) if node.diagnosis is None else {}
        if not notes.items() <= node.node.annotations.items():
            self._recorder.write(node.node, run, lambda now, own: {"metadata": {"annotations": notes}})
