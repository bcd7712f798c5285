"""What to do about a node that the operator's upgrade controller drives: wait, intervene, or give up."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Union

from ..._cluster.context import Context
from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Status
from ..._common.text import listed
from ..._config.approval import stale
from ..._config.rollout_options import DrainOptions
from ..._config.settings import NodeSettings
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers import upgrades
from ..._gpu.drivers.versions import target_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_RESOURCE, UPGRADE_STATE, WHOLE_GPU
from ..._gpu.occupants import Occupants
from ..._gpu.operands import Operand
from ..._kube.api.resources import DAEMONSETS
from ..._kube.helm.tree import lookup
from ..._kube.pods import Pod
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.goals import DRIVER
from ..._rollout.model import Wait
from ..._rollout.planning.drain import names, plan_drain
from ..._rollout.scheduling.others import locked_nodes, why_hands_off
from ..._rollout.scheduling.schedule import window_closed
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.record import ANNOTATION
from ..._rollout.stored.state import SharedState
from ..._rollout.visiting.results import GONE, STOPPED
from .moves import destination
from .work import can_cure

ALLOWANCE = 240  # two of the controller's rounds, which are two minutes apart
THE_CONTROLLER = "the operator's upgrade controller"


@dataclass(frozen=True)
class Intervention:
    """Something that we do to get the controller going again. Each kind is tried once on a node."""

    what: str  # as the node's reason says it
    stuck: tuple[Pod, ...] = ()  # to force-delete
    pod: Pod | None = None  # to delete
    requeues: bool = False  # set the node's state back to upgrade-required

    @property
    def result(self) -> NodeResult:
        return NodeResult.of(
            Status.CHANGED, Code.PODS_FORCE_DELETED if self.stuck else Code.UPGRADE_RESTARTED, self.what
        )


Advice = Union[NodeResult, Intervention, Wait]


def with_controller(
    context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], only_broken: bool
) -> list[str]:
    """Return the nodes that the operator's upgrade controller is working on, or has yet to work on.

    A node with our record stays with the engine, and so does one that has to move to another NVIDIADriver.
    """
    chosen = []
    for node in map(fleet.gpu_node, settings):
        is_ours = ANNOTATION in node.node.annotations or destination(node, settings[node.name].driver)
        if node.is_upgraded_by_operator and target_of(node) and not is_ours:
            diagnosis, state = context.reader.diagnose(node), upgrades.state_of(node)
            is_blocked = diagnosis is not None and diagnosis.cause in (causes.STUCK_TERMINATING, causes.DRIVER_IN_USE)
            is_behind = upgrades.has_outdated_pod(node) or state != upgrades.DONE
            is_broken = diagnosis is not None or state == upgrades.FAILED
            if is_blocked or (is_behind and (is_broken or not only_broken)):
                chosen.append(node.name)
    return chosen


class AutoUpgradePlanner:
    """Decides what each node in `settings` needs from us, and remembers the interventions that have been tried."""

    def __init__(
        self,
        context: Context,
        settings: Mapping[str, NodeSettings],
        state: SharedState,
        started: float,
        deletions: DeletionAllowance,
    ) -> None:
        self._context, self.settings, self._state, self.started = context, settings, state, started
        self._tried: dict[str, dict[str, float]] = {name: {} for name in settings}  # what was tried, and when
        self._deletions = deletions

    def is_still_allowed(self, node: GpuNode) -> bool:
        """Read the pause and the other tools' locks again, and return whether we may intervene on the node."""
        client = self._context.client
        self._state = replace(StateStore(client).read(), locked=locked_nodes(client.list(DAEMONSETS)))
        return why_hands_off(node.node, self._state) is None

    def note_tried(self, name: str, intervention: Intervention) -> None:
        self._tried[name][intervention.what] = time.monotonic()
        self._deletions.used += len(intervention.stuck)

    def advise(self, fleet: Fleet, wanted: Collection[str]) -> dict[str, Advice]:
        """Return for each wanted node its final result, an intervention, or what to wait for."""
        taken = [
            name for name, node in fleet.nodes.items() if node.labels.get(UPGRADE_STATE) not in (None, upgrades.DONE)
        ]
        diagnoses = {
            n: self._context.reader.diagnose(fleet.gpu_node(n)) for n in {*taken, *wanted} & fleet.nodes.keys()
        }
        advice = {
            name: self._advice(fleet.gpu_node(name), diagnoses[name]) if name in fleet.nodes else GONE
            for name in wanted
        }
        blocking = upgrades.nodes_blocking_upgrades(fleet, diagnoses)
        if blocking and not any(isinstance(advice.get(name), (Intervention, Wait)) for name in blocking):
            finding = upgrades.blocked_finding(blocking)
            queued = [
                name
                for name, each in advice.items()
                if isinstance(each, Wait) and upgrades.state_of(fleet.gpu_node(name)) == upgrades.REQUIRED
            ]
            text = f"not started, because of {listed(sorted(blocking))}"
            advice.update(dict.fromkeys(queued, NodeResult.of(Status.BLOCKED, Code.UPGRADE_STUCK, text, finding)))
        return advice

    def _advice(self, node: GpuNode, diagnosis: Diagnosis | None) -> Advice:
        is_upgraded = upgrades.state_of(node) == upgrades.DONE and not upgrades.has_outdated_pod(node)
        if is_upgraded and diagnosis is None:
            return OK
        if is_upgraded and diagnosis and diagnosis.cause in causes.UNVERIFIABLE:
            return NodeResult.noting(diagnosis.finding)
        tried = self._tried[node.name]
        remedy = self.remedy(node, diagnosis)
        if isinstance(remedy, Intervention) and remedy.what not in tried:
            if self._context.abandoned():
                return STOPPED
            closed = window_closed(self.settings[node.name].rollout, self.started, node.now)
            return why_hands_off(node.node, self._state) or closed or self._unapproved(node, remedy) or remedy
        if isinstance(remedy, Intervention) and time.monotonic() - tried[remedy.what] < ALLOWANCE:
            return Wait("the controller to try again")  # it may pass through upgrade-failed on its way to done
        if isinstance(remedy, NodeResult):
            return remedy
        return _given_up(node, diagnosis, has_intervened=bool(tried)) or Wait(str(diagnosis or THE_CONTROLLER))

    def _unapproved(self, node: GpuNode, intervention: Intervention) -> NodeResult | None:
        """Return the result for an intervention that goes beyond the saved plan, or None."""
        if (approval := self.settings[node.name].rollout.approval) is None:
            return None
        if not approval.has_kind(node.node, DRIVER):
            return stale("its driver")
        if not intervention.requeues:  # only the controller evicts
            return None
        unnamed = approval.unnamed(self._context.reader.occupancy.occupants_of_each([node.name])[node.name].gpu_users())
        return stale(f"evicting {names(unnamed)}") if unnamed else None

    def remedy(self, node: GpuNode, diagnosis: Diagnosis | None) -> Intervention | NodeResult | None:
        """Return what would get the node's upgrade going again. In this mode a freed driver manager evicts nothing."""
        if refusal := self._deletions.refusal(node):
            return refusal
        if stuck := tuple(self._deletions.due(node)):
            return Intervention(f"stuck pod {listed(pod.name for pod in stuck)} force-deleted", stuck=stuck)
        state, pod = upgrades.state_of(node), node.pod(Operand.DRIVER)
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
        return self._retry(node, pod, diagnosis)

    def _retry(self, node: GpuNode, driver_pod: Pod, diagnosis: Diagnosis | None) -> Intervention | NodeResult:
        """Return how to start the node's upgrade again, or why that must not be done."""
        own = self.settings[node.name]
        self._context.reader.occupancy.forget_budgets()
        occupants = self._context.reader.occupancy.occupants_of_each([node.name])[node.name]
        users = occupants.gpu_users()
        if not users and not driver_pod.ready:
            return Intervention("its broken driver pod replaced", pod=driver_pod)
        if why := _why_not_emptied(node, occupants):
            finding = upgrades.failed_finding(node, diagnosis)
            return NodeResult.of(Status.FAILED, Code.DRAIN_BLOCKED, f"the operator cannot empty it: {why}", finding)
        if users and own.rollout.drain.busy != "evict":
            text = f"starting its upgrade again would evict {names(users)}; drain.busy: evict allows that"
            return NodeResult.of(Status.SKIPPED, Code.BUSY, text)
        if driver_pod.ready and not own.allow_driver_restart:
            text = "its upgrade failed but its driver works; set allow_driver_restart to try again"
            return NodeResult.of(Status.SKIPPED, Code.RESTART_NOT_ALLOWED, text)
        return Intervention(f"handed back to {THE_CONTROLLER}", requeues=True)


def _given_up(node: GpuNode, diagnosis: Diagnosis | None, has_intervened: bool) -> NodeResult | None:
    """Return the result for a node that the controller will never finish, or None if waiting may still help."""
    state, outdated = upgrades.state_of(node), upgrades.has_outdated_pod(node)
    is_permanent = diagnosis is not None and (
        diagnosis.outlook.is_permanent or (not has_intervened and upgrades.will_not_become_ready(node, diagnosis))
    )
    if upgrades.is_stuck(node, diagnosis) or (state == upgrades.DONE and not outdated and is_permanent):
        finding = diagnosis.finding if diagnosis else upgrades.failed_finding(node, None)
        text = f"the operator's upgrade is stuck in {state} ({diagnosis or finding.message})"
        return NodeResult.of(Status.FAILED, Code.UPGRADE_STUCK, text, finding)
    if node.labels.get(upgrades.SKIP) == "true" and state in (upgrades.REQUIRED, upgrades.DONE) and outdated:
        text = f"the label {upgrades.SKIP} keeps {THE_CONTROLLER} off it"
        return NodeResult.of(Status.SKIPPED, Code.LEFT_TO_OPERATOR, text)
    return None


def _why_not_emptied(node: GpuNode, occupants: Occupants) -> str | None:
    """Return why the controller cannot empty the node. It evicts pods that ask for a GPU, and drains only if it may."""
    policy = lookup(node.operator.spec if node.operator else {}, "driver.upgradePolicy") or {}
    ways = [policy.get("podDeletion") or {}, *([policy["drain"]] if lookup(policy, "drain.enable") else [])]
    force, empty_dirs = (any(way.get(consent) for way in ways) for consent in ("force", "deleteEmptyDir"))
    like_kubectl = DrainOptions(busy="evict", force=force, delete_emptydir_data=empty_dirs, shared_memory_is_data=True)
    plan = plan_drain(occupants, like_kubectl)
    if unseen := [pod for pod in occupants.gpu_users() if not _is_seen_by_controller(pod, occupants)]:
        return f"it does not evict {names(unseen)}, which has a GPU without asking for one by NVIDIA's names"
    if plan.obstacle:
        reason = plan.obstacle.reason.replace("drain.force", "driver.upgradePolicy.gpuPodDeletion.force")
        return reason.replace("drain.delete_emptydir_data", "driver.upgradePolicy.gpuPodDeletion.deleteEmptyDir")
    return listed(plan.hindrances) or None


def _is_seen_by_controller(pod: Pod, occupants: Occupants) -> bool:
    """Return whether the controller takes the pod for a GPU user. It knows no other scheduler's resources or marks."""
    asks = any(name.startswith((WHOLE_GPU, MIG_RESOURCE)) for name in pod.resources)
    return asks or not pod.claims.isdisjoint(occupants.gpu_claims)
