"""gpu_driver_rollout with `autoUpgrade: true`. The operator's controller drives; we only clear its way."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Union

from .._cluster.context import Context
from .._cluster.live import LiveFleet
from .._cluster.snapshot import read_gpu_node
from .._common.outcome import OK, Change, NodeResult, Outcome, Status
from .._common.text import listed
from .._common.times import format_duration
from .._gpu import upgrades
from .._gpu.deadlocks import stuck_pods, why_not_forced
from .._gpu.diagnosis import causes
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.driver import running_version, target_of, time_to_working
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.labels import UPGRADE_STATE
from .._gpu.occupants import Occupants
from .._gpu.operands import Operand
from .._gpu.values.tree import lookup
from .._kube.objects import Pod
from .._kube.resources import NODES, PODS
from .._rollout.claim import DELETED
from .._rollout.drain import names, plan_drain
from .._rollout.journal import Journal
from .._rollout.options import DrainOptions
from .._rollout.others import paused_because
from .._rollout.record import ANNOTATION
from .._rollout.state import SharedState
from .._rollout.survey import window_closed
from .driver_work import can_cure
from .settings import NodeSettings

PAUSE = 0.5
ALLOWANCE = 240  # two of the controller's rounds, which are two minutes apart


@dataclass(frozen=True)
class Nudge:
    """Each kind is tried once on a node."""

    what: str
    stuck: tuple[Pod, ...] = ()  # to force-delete
    pod: Pod | None = None  # to delete
    requeues: bool = False


@dataclass(frozen=True)
class Wait:
    awaited: str


Advice = Union[NodeResult, Nudge, Wait]


def with_controller(
    context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], only_broken: bool
) -> list[str]:
    """The nodes that it has work on, or should have. One with a record of ours stays with the engine."""
    chosen = []
    for node in map(fleet.gpu_node, settings):
        if node.is_upgraded_by_operator and target_of(node) and ANNOTATION not in node.node.annotations:
            diagnosis, state = context.evidence.diagnose(node), upgrades.state_of(node)
            is_blocked = diagnosis is not None and diagnosis.cause in (causes.STUCK_TERMINATING, causes.DRIVER_IN_USE)
            is_behind = upgrades.has_outdated_pod(node) or state != upgrades.DONE
            is_broken = diagnosis is not None or state == upgrades.FAILED
            chosen += [node.name] if is_blocked or (is_behind and (is_broken or not only_broken)) else []
    return chosen


class Follower:
    def __init__(
        self,
        context: Context,
        settings: Mapping[str, NodeSettings],
        state: SharedState,
        started: float,
        max_deletions: int,
    ) -> None:
        self._context, self._settings, self._state, self._started = context, settings, state, started
        self._nudged: dict[str, dict[str, float]] = {name: {} for name in settings}  # what was tried, and when
        self._deletions_left = max_deletions
        self._journal = Journal(context, len(settings))

    def predict(self, fleet: Fleet) -> Outcome:
        outcome = Outcome()
        for name, advice in self._advise(fleet, self._settings).items():
            if isinstance(advice, NodeResult):
                outcome.add(name, advice)
            else:
                outcome.add(name, NodeResult(Status.CHANGED, advice.what if isinstance(advice, Nudge) else ""))
                self._report_upgrade(outcome, fleet.gpu_node(name))
        return outcome

    def follow(self, first: Fleet) -> None:
        self._first, self._waiting = first, set(self._settings)
        self._states: dict[str, str | None] = {}
        self._last_progress = time.monotonic()
        with LiveFleet(self._context.client, first.operator_namespace) as live:
            live.wait(lambda: self._round(live.fleet()), float("inf"), pause=PAUSE)  # `_patience` ends every wait

    def _round(self, fleet: Fleet) -> bool:
        earlier, self._states = (
            self._states,
            {name: node.labels.get(UPGRADE_STATE) for name, node in fleet.nodes.items()},
        )
        if any(earlier.get(name) and state != earlier[name] for name, state in self._states.items()):
            self._last_progress = time.monotonic()
        for name, advice in self._advise(fleet, sorted(self._waiting)).items():
            if isinstance(advice, Nudge):
                self._nudge(fleet.gpu_node(name), advice)
            elif isinstance(advice, NodeResult):
                self._finish(name, advice)
            elif ending := self._patience(fleet.gpu_node(name), advice, time.monotonic() - self._last_progress):
                self._finish(name, ending)
            elif (state := self._states[name]) != upgrades.REQUIRED:
                if state != earlier.get(name):
                    self._journal.say(name, f"the operator has it in {state}")
                self._journal.waiting(name, str(state), advice.awaited)
        return not self._waiting

    def _finish(self, name: str, result: NodeResult) -> None:
        outcome = self._context.outcome
        self._waiting.remove(name)
        outcome.add(name, result)
        if result == OK:
            self._report_upgrade(outcome, self._first.gpu_node(name))
        self._journal.ended(name, outcome.nodes[name])

    def _advise(self, fleet: Fleet, wanted: Collection[str]) -> dict[str, Advice]:
        taken = [
            name for name, node in fleet.nodes.items() if node.labels.get(UPGRADE_STATE) not in (None, upgrades.DONE)
        ]
        diagnoses = {
            n: self._context.evidence.diagnose(fleet.gpu_node(n)) for n in {*taken, *wanted} & fleet.nodes.keys()
        }
        advice = {
            name: self._advice(fleet.gpu_node(name), diagnoses[name])
            if name in fleet.nodes
            else NodeResult(Status.SKIPPED, DELETED)
            for name in wanted
        }
        holders = upgrades.holders_of_queue(fleet, diagnoses)
        if holders and not any(isinstance(advice.get(name), (Nudge, Wait)) for name in holders):
            finding = upgrades.blocked_finding(holders)
            queued = [
                name
                for name, each in advice.items()
                if isinstance(each, Wait) and upgrades.state_of(fleet.gpu_node(name)) == upgrades.REQUIRED
            ]
            advice.update(
                dict.fromkeys(
                    queued, NodeResult(Status.BLOCKED, f"not started, because of {listed(sorted(holders))}", finding)
                )
            )
        return advice

    def _advice(self, node: GpuNode, diagnosis: Diagnosis | None) -> Advice:
        state, outdated, tried = upgrades.state_of(node), upgrades.has_outdated_pod(node), self._nudged[node.name]
        if state == upgrades.DONE and not outdated and diagnosis is None:
            return OK
        remedy = self._remedy(node, diagnosis)
        if isinstance(remedy, Nudge) and remedy.what not in tried:
            paused = "the playbook was stopped" if self._context.abandoned() else paused_because(node.node, self._state)
            closed = window_closed(self._settings[node.name].rollout, self._started, node.now)
            return NodeResult(Status.SKIPPED, paused) if paused else closed or remedy
        if isinstance(remedy, Nudge) and time.monotonic() - tried[remedy.what] < ALLOWANCE:
            return Wait("the controller to try again")  # it may pass through upgrade-failed on its way to done
        if isinstance(remedy, NodeResult):
            return remedy
        is_settled = state == upgrades.DONE and not outdated
        is_hopeless = diagnosis is not None and (
            diagnosis.outlook.is_hopeless or (not tried and upgrades.will_not_come_up(node, diagnosis))
        )
        if upgrades.is_stuck(node, diagnosis) or (is_settled and is_hopeless):
            finding = diagnosis.finding if diagnosis else upgrades.failed_finding(node, None)
            return NodeResult(
                Status.FAILED, f"the operator's upgrade is stuck in {state} ({diagnosis or finding.message})", finding
            )
        if node.labels.get(upgrades.SKIP) == "true" and state in (upgrades.REQUIRED, upgrades.DONE) and outdated:
            return NodeResult(
                Status.SKIPPED, f"the label {upgrades.SKIP} keeps the operator's upgrade controller off it"
            )
        return Wait(str(diagnosis or "the operator's upgrade controller"))

    def _remedy(self, node: GpuNode, diagnosis: Diagnosis | None) -> Nudge | NodeResult | None:
        """In this mode a freed driver manager neither evicts nor uncordons."""
        if stuck := tuple(pod for pod in stuck_pods(node) if not why_not_forced(pod)):
            if self._deletions_left < len(stuck):
                return NodeResult(Status.SKIPPED, "it has a stuck pod, but max_deletions is used up")
            return Nudge(f"stuck pod {listed(pod.name for pod in stuck)} force-deleted", stuck=stuck)
        state, pod, own = upgrades.state_of(node), node.pod(Operand.DRIVER), self._settings[node.name]
        is_in_use = (
            diagnosis is not None
            and diagnosis.cause is causes.DRIVER_IN_USE
            and state in (upgrades.DONE, upgrades.FAILED)
        )
        is_retryable = (
            state == upgrades.FAILED and upgrades.has_outdated_pod(node) and can_cure(node, diagnosis, is_rejected=True)
        )
        if pod is None or not (is_in_use or is_retryable):
            return None
        occupants = self._context.evidence.occupants(self._context.evidence.pods_on(node.name), afresh=True)
        users = occupants.gpu_users()
        if not users and not pod.ready:
            return Nudge("its broken driver pod replaced", pod=pod)
        if why := _why_not_emptied(node, occupants):
            return NodeResult(
                Status.FAILED, f"the operator cannot empty it: {why}", upgrades.failed_finding(node, diagnosis)
            )
        if users and own.rollout.drain.busy != "evict":
            return NodeResult(
                Status.SKIPPED, f"starting its upgrade again would evict {names(users)}; drain.busy: evict allows that"
            )
        if pod.ready and not own.allow_driver_restart:
            return NodeResult(
                Status.SKIPPED, "its upgrade failed but its driver works; set allow_driver_restart to try again"
            )
        return Nudge("handed back to the operator's upgrade controller", requeues=True)

    def _nudge(self, seen: GpuNode, nudge: Nudge) -> None:
        """Only if a fresh look calls for the same."""
        client, state = self._context.client, upgrades.state_of(seen)
        node = read_gpu_node(client, seen.name, seen.operator)
        fresh = self._remedy(node, self._context.evidence.diagnose(node)) if node else None
        if node is None or not isinstance(fresh, Nudge) or fresh.what != nudge.what:
            return
        self._nudged[node.name][nudge.what] = time.monotonic()
        self._deletions_left -= len(fresh.stuck)
        for pod in fresh.stuck:
            client.delete(PODS, pod, force=True)
        if fresh.pod:
            client.delete(PODS, fresh.pod)
        if fresh.requeues:
            requeue = {"metadata": {"labels": {UPGRADE_STATE: upgrades.REQUIRED}}}
            client.update(
                NODES, node.node, lambda now: requeue if now.labels.get(UPGRADE_STATE, upgrades.DONE) == state else None
            )
        self._context.outcome.add(node.name, NodeResult(Status.CHANGED, nudge.what))
        self._journal.say(node.name, nudge.what)

    def _patience(self, node: GpuNode, wait: Wait, idle: float) -> NodeResult | None:
        """The controller goes on without us."""
        options = self._settings[node.name].rollout
        limit = options.node_timeout or time_to_working(node)
        if self._context.abandoned():
            return NodeResult(Status.SKIPPED, "the playbook was stopped")
        if closed := window_closed(options, self._started, node.now):
            return NodeResult(Status.SKIPPED, f"left to the operator's upgrade controller: {closed.reason}")
        if idle <= limit:
            return None
        is_expected = upgrades.state_of(node) in (upgrades.REQUIRED, "wait-for-jobs-required")
        reason = (
            f"still {upgrades.state_of(node)} after {format_duration(limit)} in which no node moved ({wait.awaited})"
        )
        return NodeResult(Status.SKIPPED if is_expected else Status.FAILED, reason)

    def _report_upgrade(self, outcome: Outcome, before: GpuNode) -> None:
        running, target = running_version(before), target_of(before)
        if target and (upgrades.has_outdated_pod(before) or upgrades.state_of(before) != upgrades.DONE):
            outcome.add(
                before.name,
                NodeResult(Status.CHANGED, f"driver {target.version}, by the operator's upgrade controller"),
            )
            outcome.diff.append(Change(f"node {before.name}", {"driver": running}, {"driver": target.version}))


def _why_not_emptied(node: GpuNode, occupants: Occupants) -> str | None:
    """The controller evicts the pods that ask for a GPU, and drains the node only if that fails and it may."""
    policy = lookup(node.operator.spec if node.operator else {}, "driver.upgradePolicy") or {}
    ways = [policy.get("podDeletion") or {}, *([policy["drain"]] if lookup(policy, "drain.enable") else [])]
    force, empty_dirs = (any(way.get(consent) for way in ways) for consent in ("force", "deleteEmptyDir"))
    plan = plan_drain(occupants, DrainOptions(busy="evict", force=force, delete_emptydir_data=empty_dirs))
    if unseen := [pod for pod in occupants.gpu_users() if not occupants.is_given_gpu(pod)]:
        return f"it does not evict {names(unseen)}, which has a GPU without asking for one"
    if plan.obstacle:
        reason = plan.obstacle.reason.replace("drain.force", "driver.upgradePolicy.gpuPodDeletion.force")
        return reason.replace("drain.delete_emptydir_data", "driver.upgradePolicy.gpuPodDeletion.deleteEmptyDir")
    return listed(plan.hindrances) or None
