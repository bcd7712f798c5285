"""The planner: what one node needs, from its own state and from the record that an earlier run left on it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Union

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status, merged
from ..._common.stored import UnreadableFormat
from ..._common.text import listed
from ..._config.approval import stale
from ..._config.rollout_options import RolloutOptions
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers.versions import revision_of
from ..._gpu.labels import MIG_CONFIG
from ..._gpu.operands import Operand
from ..goals import DRIVER, HARDWARE, HOLD, MIG, REBOOT, Goal
from ..model import Action, NodePlan, NodeView, repairs_hardware, without
from ..scheduling.others import other_tool, why_paused
from ..stored.record import QUARANTINE, Phase, Record, record_of
from ..visiting.release import plan_release
from ..work import Rollout, Work
from .updates import RecordUpdate, give_up, restore_cordon, settle_first, settle_untouched

MOST_ATTEMPTS = 3  # on one node for one goal, so that a schedule cannot repeat a failure for ever


@dataclass(frozen=True)
class OwnedByOtherRun:
    reason: str


@dataclass(frozen=True)
class Unreserve:
    """The node is reserved, and nothing is left to reserve it for."""

    result: NodeResult


Decision = Union[NodePlan, NodeResult, RecordUpdate, OwnedByOtherRun, Unreserve]


@dataclass(frozen=True)
class Assessment:
    """What the works say of one node: its actions in order, and by kind of work why it gets no action."""

    actions: tuple[Action, ...]
    results: dict[str, NodeResult]

    def refusing(self, action: Action, result: NodeResult) -> Assessment:
        """Return the assessment with this result in the action's place."""
        if action not in self.actions:
            return self
        return Assessment(without(self.actions, action), {**self.results, action.goal.kind: result})

    def covers(self, kind: str) -> bool:
        return kind in self.results or any(action.goal.kind == kind for action in self.actions)


def plan_node(node: NodeView, rollout: Rollout, own_run: str = "") -> Decision:
    """Return what to do about the node next. A NodeResult means that nothing needs doing, or can be done.

    A record of `own_run` on a node that it is not visiting is left from a claim that could not be undone.
    """
    if request := rollout.returns.get(node.name):
        release = plan_release(node.node, request)
        returning = NodePlan(node.name, node.node.uid, needs_claim=False, returning=request)
        return release if isinstance(release, NodeResult) else returning
    try:
        record = record_of(node.node)
    except UnreadableFormat as error:
        return NodeResult.of(Status.SKIPPED, Code.STATE_UNREADABLE, str(error))
    if record and record.is_with_other_run(node.state.live_runs, own_run):
        return OwnedByOtherRun(record.activity)
    if update := settle_first(node.node, node.state.live_runs | {own_run}):
        return update
    assessed = assess(node, rollout.works)
    if record and record.is_reservation:
        return restore_cordon(node.node) or _under_reservation(node, record, assessed, rollout)
    lays_hold = any(action.hold for action in assessed.actions)
    if record is None or (lays_hold and (record.applied or record.holds)):
        return restore_cordon(node.node) or _plan_actions(node, assessed, rollout)
    if record.in_progress and not record.applied and (tool := other_tool(node, for_a_person=True)):
        return NodeResult.of(Status.SKIPPED, Code.OTHER_TOOL, tool)  # it may rely on the cordon that it found
    if record.phase is not Phase.HELD and (update := settle_untouched(node.node)):
        return update
    return restore_cordon(node.node) or _after_record(node, record, assessed, rollout)


def plan_follow_up(node: NodeView, rollout: Rollout, excluded: Collection[Goal]) -> NodePlan | NodeResult:
    """Return what else a node needs before its visit ends, which saves the node a second drain.

    A MIG layout, for one, can be planned only once a repaired driver has brought the node's GPU labels back.
    """
    record, diagnosis, is_return = node.record, node.diagnosis, node.name in rollout.returns
    works = [work for work in rollout.works if is_return or diagnosis is None or diagnosis.cause in work.cures]
    assessed = assess(node, works)
    for action in (action for action in assessed.actions if action.goal in excluded):
        assessed = assessed.refusing(action, OK)
    is_repaired = any(goal.kind == HARDWARE for goal in excluded)
    if record and set(record.holds) - ({QUARANTINE} if is_repaired else set()):
        assessed = _under_hold(replace(record, phase=Phase.HELD), assessed, rollout.targets[node.name].rollout)
    return _plan_actions(node, assessed, rollout)


def assess(node: NodeView, works: Sequence[Work]) -> Assessment:
    """Ask each work in turn. A later work may assume that an earlier action leaves the node working."""
    actions: list[Action] = []
    results = {}
    for work in works:
        follows_repair = bool(actions and node.diagnosis)
        answer = work.plan(node.assuming_repaired() if follows_repair else node)
        if isinstance(answer, Action):
            place = next((i for i, each in enumerate(actions) if each.goal.kind == answer.precedes), len(actions))
            actions.insert(place, replace(answer, follows_repair=follows_repair and place > 0))
        elif answer is not None:
            results[work.kind] = answer
    return Assessment(tuple(actions), results)


def needs_only_verifying(node: NodeView, record: Record, assessed: Assessment) -> bool:
    """Return whether waiting will settle an earlier run's work, one way or the other, with nothing applied again."""
    if any(map(assessed.covers, record.unverified)):
        return not any(action.goal.kind in record.unverified for action in assessed.actions)
    return node.diagnosis is None or node.diagnosis.is_transient or node.diagnosis.outlook.is_permanent


def fault_in_the_way(action: Action, node: NodeView, rollout: Rollout) -> NodeResult | None:
    """Return why the action must not begin on a faulty node: its restarts would hide the fault, and mend nothing."""
    if action.is_repair or action.hold or not rollout.shows_fault(node):
        return None
    return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, f"{action.goal.described} waits: a GPU has a fault")


def failed_earlier(goal: str, cause: str, diagnosis: Diagnosis | None = None) -> NodeResult:
    text = f"{Goal.parse(goal).described} failed here in an earlier run ({cause}); mend the cause, or set retry_failed"
    return NodeResult.of(Status.FAILED, Code.FAILED_EARLIER, text, diagnosis.finding if diagnosis else None)


def _after_record(node: NodeView, record: Record, assessed: Assessment, rollout: Rollout) -> Decision:
    """Decide about a node that is held, has failed, or was changed by a run that died."""
    options = rollout.targets[node.name].rollout
    if record.phase is Phase.HELD:
        return _plan_actions(node, _under_hold(record, assessed, options), rollout)
    if record.awaits_reboot(node.node) and not any(action.reboots for action in assessed.actions):
        return _reboot_pending(record) if record.in_progress else failed_earlier(record.goal, record.cause)
    unverified, refused = record.unverified, False
    for action in assessed.actions:
        if unverified.get(action.goal.kind) == str(action.goal) and not options.retries:
            if record.in_progress and record.attempts >= MOST_ATTEMPTS:
                return give_up(record)
            if not record.in_progress:
                assessed = assessed.refusing(action, failed_earlier(str(action.goal), record.cause, node.diagnosis))
                refused = True
    # Other work may only repair such a node, or follow the action that brings it back.
    cause = node.diagnosis.cause if node.diagnosis and not record.in_progress else None
    repairing = {*unverified, *(work.kind for work in rollout.works if cause in work.cures)}
    actions = tuple(replace(a, is_repair=True) if a.goal.kind in repairing else a for a in assessed.actions)
    if any(action.is_repair for action in actions):
        first = replace(actions[0], is_repair=True)
        return _plan_actions(node, replace(assessed, actions=(first, *actions[1:])), rollout)
    if refused:
        return merged(*(result for result in assessed.results.values() if result.code is Code.FAILED_EARLIER))
    return _after_unverified(node, record, assessed, rollout)


def _reboot_pending(record: Record) -> NodeResult:
    text = (
        f"run {record.run} ended after it had ordered {record.described_goal}; run that again, or gpuops.fleet.uncordon"
    )
    return NodeResult.of(Status.SKIPPED, Code.REBOOT_PENDING, text)


def _after_unverified(node: NodeView, record: Record, assessed: Assessment, rollout: Rollout) -> Decision:
    """Decide about a changed node that no action can repair: verify it, or say why it stays out of service."""
    own, diagnosis = [result for kind, result in assessed.results.items() if kind in record.unverified], node.diagnosis
    if record.failed_test and not rollout.targets[node.name].rollout.retries:
        return failed_earlier(record.goal, record.cause, diagnosis)
    if not record.in_progress and diagnosis is None and all(result.status is Status.OK for result in own):
        return NodePlan(node.name, node.node.uid, needs_claim=False)
    is_recovering = own and rollout.targets[node.name].rollout.retries and diagnosis and diagnosis.is_transient
    if (record.in_progress or is_recovering) and needs_only_verifying(node, record, assessed):
        goal = Goal.parse(record.goal)
        resumed = rollout.work_for(goal).resume(goal, node) if record.phase is Phase.VERIFYING else None
        return NodePlan(node.name, node.node.uid, resumed=(resumed,) if resumed else ())
    if own:
        return failed_earlier(record.goal, record.cause, diagnosis)
    text = f"out of service until {record.described_goal} is mended ({diagnosis})"
    return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, text)


def _under_reservation(node: NodeView, record: Record, assessed: Assessment, rollout: Rollout) -> Decision:
    """Plan a reserved node. Only a run that knows what is declared for it can tell that its goal is gone."""
    # A node that waits for a person's maintenance must not be given back to the queue after some other work.
    is_for_others = record.work in (HOLD, REBOOT) and all(a.goal.kind != record.work for a in assessed.actions)
    if isinstance(planned := OK if is_for_others else _plan_actions(node, assessed, rollout), NodePlan):
        return planned
    if paused := why_paused(node.node, node.state):
        return Unreserve(paused)
    is_known = all(node.name in rollout.decides.get(goal.kind, ()) for goal in record.all_goals)
    if is_known and planned.code not in (Code.NODE_UNHEALTHY, Code.LABELS_AWAITED, Code.PLAN_STALE):
        gone = NodeResult.of(Status.CHANGED, Code.RESERVATION_LIFTED, f"it no longer needs {record.described_goal}")
        return Unreserve(gone if planned == OK else planned)
    text = f"reserved since {record.since} for {record.described_goal}"
    return merged(NodeResult.of(Status.SKIPPED, Code.RESERVED, text), planned)


def _under_hold(record: Record, assessed: Assessment, options: RolloutOptions) -> Assessment:
    """Return what may be done to a held node: only repairs, unless the task names the node.

    A person is at work on such a node, so its problems are reported as the hold, and fail no run.
    """

    def on_hold(addition: str = "") -> NodeResult:
        return NodeResult.of(Status.SKIPPED, Code.ON_HOLD, record.state + addition)

    results = {kind: OK if result.status is Status.OK else on_hold() for kind, result in assessed.results.items()}
    results.update({kind: result for kind, result in assessed.results.items() if kind == HARDWARE})
    assessed = replace(assessed, results=results)
    for action in assessed.actions:
        if record.cause and str(action.goal) in record.unverified.values() and not options.retries:
            assessed = assessed.refusing(
                action, on_hold(f", after {action.goal.described} failed; retry_failed tries again")
            )
        elif record.is_quarantined and not action.is_repair and repairs_hardware(assessed.actions):
            assessed = assessed.refusing(action, on_hold(f"; {action.goal.described} follows the repair"))
        elif not (action.is_repair or options.is_named):
            assessed = assessed.refusing(action, on_hold("; name it in nodes to change it under its hold"))
    return assessed


def _depends_on(option: str, action: Action, node: NodeView) -> bool:
    """Return whether the option bears on the action. Only a repair can bring a broken node's labels back."""
    if option == "mig_method":
        is_sliced = node.node.labels.get(MIG_CONFIG, "all-disabled") != "all-disabled"
        return action.goal.kind == MIG or (action.goal.kind == DRIVER and is_sliced)
    if option == "reboot_image":
        return action.reboots
    return option not in ("batch_by", "waves") or not (action.is_repair or action.hold)


def _is_approved(action: Action, node: NodeView, options: RolloutOptions) -> bool:
    """Return whether the run's saved plan, if it has one, allows the action.

    A driver's new revision is not known before Helm has run, so the plan allows one step away from the revision that
    the node had. A node that an approved change has broken may be repaired, or rolled back.
    """
    if options.approval is None:
        return True
    work, record = options.approval.work_on(node.node), node.record
    is_changed = record is not None and record.applied and any((g.kind, g.target) in work for g in record.all_goals)
    is_repair = action.is_repair and action.goal.kind != HARDWARE
    if (action.goal.kind, action.goal.target) not in work:
        return is_changed and is_repair
    pod, earlier = node.gpu.pod(Operand.DRIVER), options.approval.nodes[node.name].driver_revision
    is_done = action.goal.kind == DRIVER and pod is not None and earlier not in ("", revision_of(pod))
    return is_changed or is_repair or not is_done


def _plan_actions(node: NodeView, assessed: Assessment, rollout: Rollout) -> NodePlan | NodeResult:
    """Join the actions into a plan, without those that the ledger shows to have failed on this node."""
    settings, failed_drain = rollout.targets[node.name], None
    failures = [] if settings.rollout.retries else [f for f in reversed(node.state.failures) if f.node == node.name]
    for action in assessed.actions:
        # Any earlier maintenance of this node counts for a hold, whichever other nodes it selected.
        same = (f for f in failures if f.counts_against(action.goal) or (action.hold and f.work == action.goal.kind))
        if not action.follows_repair and (fault := fault_in_the_way(action, node, rollout)):
            assessed = assessed.refusing(action, fault)
        elif not _is_approved(action, node, settings.rollout):
            assessed = assessed.refusing(action, stale(f"{action.goal.described} for it"))
        elif undecided := [option for option in settings.undecided if _depends_on(option, action, node)]:
            text = f"its pool is unknown without its GPU labels, and pools differ in {listed(undecided)}"
            assessed = assessed.refusing(action, NodeResult.of(Status.SKIPPED, Code.LABELS_AWAITED, text))
        elif (failure := next(same, None)) and 0 < failure.drains < MOST_ATTEMPTS:
            failed_drain = failure
        elif failure and (failure.drains or failure.goal == str(action.goal)):  # a new revision may be tried here
            assessed = assessed.refusing(action, failed_earlier(failure.goal, failure.cause))
    if not assessed.actions:
        return merged(*assessed.results.values())
    left = tuple(result for result in assessed.results.values() if result != OK)
    return NodePlan(node.name, node.node.uid, assessed.actions, failed_drain=failed_drain, left=left)
