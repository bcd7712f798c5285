"""Replaces driver pods through the engine. With `autoUpgrade: true`, the operator's controller does that instead."""

from __future__ import annotations

from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Severity, Status
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis, Outlook
from ..._gpu.diagnosis.driver_pod import failing_container
from ..._gpu.drivers.objects import owner_of, spec_of
from ..._gpu.drivers.upgrades import has_outdated_pod, will_not_become_ready
from ..._gpu.drivers.versions import (
    DriverTarget,
    declared_at,
    is_outdated,
    other_loaded_version,
    platform_of,
    revision_of,
    running_version,
    target_of,
    time_to_working,
)
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import MIG_CONFIG
from ..._gpu.mig.layout import selected_definition
from ..._gpu.operands import Operand
from ..._gpu.values.propagation import PRECOMPILED, refused_driver_objects
from ..._kube.helm.tree import lookup
from ..._kube.objects import Document
from ..._rollout.goals import DRIVER, Goal
from ..._rollout.model import Action, Done, Fail, NodeView, Retarget, Verdict, Wait
from ..._rollout.work import ActionFailed, ClaimedNode
from ..mig.methods import by_exec
from .base import DriverStackWork
from .moves import destination, moving_patch, target_in

# A node with one of these diagnoses may still get a new driver, because the replacement cures them too.
CURED_ON_THE_WAY = (
    causes.STUCK_TERMINATING,
    causes.MIG_DRIFT,
    causes.PLUGIN_OUTDATED,
    causes.TOOLKIT_STALE,
    causes.KEPT_OFF_BY_HOLD,
)


class DriverWork(DriverStackWork):
    """Replaces outdated and broken driver pods, and moves nodes to their pool's NVIDIADriver."""

    kind = DRIVER

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        gpu, diagnosis, record = node.gpu, node.diagnosis, node.record
        if node.name not in self._settings:
            return None
        pod, moves_to, target = gpu.pod(Operand.DRIVER), self._destination(gpu), self._target_of(gpu)
        if not pod or not target or not gpu.operator or not gpu.node.ready:
            return _left_alone(gpu, diagnosis, blocks=gpu.expects(Operand.DRIVER))
        # A driver can load and still fail our verification. Replacing such a driver is a repair.
        is_rejected = bool(diagnosis and record and DRIVER in record.unverified)
        works = gpu.planned_repair or (pod.ready and not is_rejected)
        outdated = is_outdated(pod, target) and not (works and self._only_broken)
        if not can_cure(gpu, diagnosis, is_rejected, moves_to):
            return _left_alone(gpu, diagnosis, blocks=outdated or not works)
        # An installation is left to finish, unless it has already failed the node and another driver is declared.
        is_given_up = is_rejected and outdated and not pod.ready and not (record and record.in_progress)
        if not works and diagnosis and diagnosis.is_transient and not is_given_up:
            return _left_alone(gpu, diagnosis, blocks=False)
        if not outdated and (works or not diagnosis or diagnosis.outlook is not Outlook.NEEDS_RESTART):
            return _left_alone(gpu, diagnosis, blocks=not works)
        return self._why_not_restart(node, target, works) or self._action(gpu, target, is_repair=not works)

    def is_current(self, action: Action, node: NodeView) -> bool:
        """Return whether the action's driver is still declared, and the node's driver may still be restarted.

        A driver that has recovered by itself is a working one again, whose restart needs consent.
        """
        gpu, is_allowed = node.gpu, self._may_restart_working_driver(node.name)
        needs_consent = node.diagnosis is None and not self.is_reached(node)
        is_declared = self._target_of(gpu) == _target(action) and not self._is_left_to_operator(gpu)
        return is_declared and (is_allowed or not needs_consent)

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        """Delete the driver's pod, or move the node to another NVIDIADriver, whose DaemonSet then replaces the pod.

        A pod that is current and only waits for a stuck operand stays: the engine frees it.
        """
        node = claimed.read()
        pod, target = node.pod(Operand.DRIVER), target_of(node)
        if name := action.args.get("object"):
            if patch := moving_patch(node, name):
                claimed.patch(patch)
            if pod and pod.controller is None:  # a ClusterPolicy's DaemonSet has left it behind
                claimed.delete(pod)
        elif pod and target and (is_outdated(pod, target) or failing_container(pod)):
            claimed.delete(pod)
        if config := self._layout_to_restore(node):
            loaded = claimed.wait(lambda now: self._not_loaded(action, now))
            by_exec(claimed, loaded, self._reader.mig_managers, config)

    def check(self, action: Action, node: NodeView) -> Verdict | Retarget:
        return _check(action, node.gpu, node.diagnosis)

    def is_reached(self, node: NodeView) -> bool:
        """Return whether the node has its declared driver. With `only_broken`, one that works may lack it."""
        return not has_outdated_pod(node.gpu) and not self._destination(node.gpu)

    def _destination(self, node: GpuNode) -> Document | None:
        return destination(node, self._settings[node.name].driver)

    def _target_of(self, node: GpuNode) -> DriverTarget | None:
        moves_to = self._destination(node)
        return target_in(moves_to) if moves_to else target_of(node)

    def _is_left_to_operator(self, node: GpuNode) -> bool:
        return node.is_upgraded_by_operator and not self._destination(node)

    def _why_not_restart(self, node: NodeView, target: DriverTarget, works: bool) -> NodeResult | None:
        diagnosis = node.diagnosis
        if self._destination(node.gpu) and (refused := next(refused_driver_objects(node.gpu.operator), None)):
            text = f"driver {target.version} has to wait, because the operator refuses the {refused.subject}"
            return NodeResult.of(Status.BLOCKED, Code.DRIVER_UNAVAILABLE, text, refused)
        if self._is_left_to_operator(node.gpu):
            text = f"driver {target.version} is left to the operator's upgrade controller"
            return NodeResult.of(Status.SKIPPED, Code.LEFT_TO_OPERATOR, text)
        if works and not self._settings[node.name].allow_driver_restart:
            text = "its driver works but is outdated; set allow_driver_restart to restart it"
            return NodeResult.of(Status.SKIPPED, Code.RESTART_NOT_ALLOWED, text)
        if works and diagnosis and not diagnosis.is_transient and diagnosis.cause not in CURED_ON_THE_WAY:
            text = f"its driver is outdated, but it would fail verification ({diagnosis})"
            return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, text)
        return self._deletions.refusal(node.gpu) if diagnosis else None

    def _action(self, node: GpuNode, target: DriverTarget, is_repair: bool) -> Action:
        pod = node.pod(Operand.DRIVER)
        args = {"pod": pod.uid if pod else "", "version": running_version(node)}
        if moves_to := self._destination(node):
            args.update(object=moves_to.name, owner=owner_of(node))
        uses_exec = bool(self._layout_to_restore(node))
        blank = Action(Goal(DRIVER, ""), Code.DRIVER_REPLACED, "", Change("", {}, {}), time_to_working(node), args)
        action = replace(blank, is_repair=is_repair, uses_exec=uses_exec, declared_at=declared_at(node, target))
        return _aimed_at(action, node, target)

    def _layout_to_restore(self, node: GpuNode) -> str | None:
        """Return the config to apply by exec: unloading a driver wipes the layout, and a hung manager leaves it so."""
        is_sliced = any(entry.enabled for entry in selected_definition(node) or ())
        return node.labels.get(MIG_CONFIG) if is_sliced and self._settings[node.name].mig_method == "exec" else None

    def _not_loaded(self, action: Action, node: GpuNode) -> str | None:
        """Return what the new driver still waits for, or None once it is loaded. Raises ActionFailed."""
        diagnosis = self._reader.diagnose(node)
        if diagnosis and diagnosis.outlook.is_permanent:
            raise ActionFailed(str(diagnosis), diagnosis.finding)
        verdict = _check(action, node, diagnosis)
        if isinstance(verdict, Retarget):
            verdict = _check(verdict.action, node, diagnosis)
        if isinstance(verdict, Fail):
            raise ActionFailed(verdict.cause, verdict.finding)
        return verdict.awaited if isinstance(verdict, Wait) else None


def _check(action: Action, node: GpuNode, diagnosis: Diagnosis | None) -> Verdict | Retarget:
    """Judge the pod that the node got, which has another template than we planned if the values changed meanwhile."""
    pod, target = node.pod(Operand.DRIVER), _target(action)
    if name := action.args.get("object"):
        daemonset, current = node.driver_daemonset, target_of(node)
        if not (daemonset and current and daemonset.controller_name == name):
            return Wait(f"the operator has not given it to the NVIDIADriver {name}")
        pod = pod if pod and pod.labels.get("app") == daemonset.pod_labels.get("app") else None
        if pod and current.version == target.version and not is_outdated(pod, current):
            target = current
    if pod is None or (is_outdated(pod, target) and pod.uid == action.args["pod"]):
        return Wait("the new driver pod has not appeared")
    if is_outdated(pod, target):
        return Retarget(_aimed_at(action, node, DriverTarget(str(running_version(node)), revision_of(pod))))
    if diagnosis and will_not_become_ready(node, diagnosis):
        return Fail(str(diagnosis), diagnosis.finding)
    if not pod.ready:
        return Wait(str(diagnosis or f"{pod.name} is not Ready"))
    if not diagnosis and (loaded := other_loaded_version(node, target.version)):
        return Wait(f"the loaded driver is still {loaded}")
    return Done()


def _target(action: Action) -> DriverTarget:
    return DriverTarget(action.goal.target, action.goal.revision)


def _aimed_at(action: Action, node: GpuNode, target: DriverTarget) -> Action:
    """Return the action with the goal, summary and diff of this target."""
    running = action.args["version"]
    same = running == target.version
    before = {"driver": f"{running} ({'broken' if action.is_repair else 'outdated pod'})" if same else running}
    after = {"driver": target.version}
    summary = f"driver {running} restarted" if same else f"driver {running} -> {target.version}"
    if name := action.args.get("object"):
        before, after = {"driver": running, "NVIDIADriver": action.args["owner"]}, {**after, "NVIDIADriver": name}
        summary += f", on the NVIDIADriver {name}"
    goal = Goal(DRIVER, target.version, target.revision, platform_of(node))
    return replace(action, goal=goal, summary=summary, change=Change(f"node {node.name}", before, after))


def can_cure(node: GpuNode, diagnosis: Diagnosis | None, is_rejected: bool, moves_to: Document | None = None) -> bool:
    """Return whether a pod from the present template, or from the object that the node moves to, could fare better.

    `is_rejected` says that this pod broke the node.
    """
    if diagnosis is None or not (diagnosis.outlook is Outlook.NEEDS_PERSON or diagnosis.cause is causes.IMAGE_MISSING):
        return True
    pod, target, daemonset = node.pod(Operand.DRIVER), target_of(node), node.driver_daemonset
    if not pod or not target or not daemonset or pod.ready:
        return False
    if moves_to:
        is_another, is_precompiled = True, spec_of(moves_to).get("usePrecompiled")
    else:
        same_images = {c.image for c in pod.containers} >= {c["image"] for c in daemonset.pod_spec["containers"]}
        is_another = target.version != running_version(node) or not same_images
        values = node.operator.spec if node.operator and not node.has_own_driver_object else {}
        is_precompiled = daemonset.pod_labels.get(PRECOMPILED) == "true" or lookup(values, "driver.usePrecompiled")
    return is_another and bool(is_rejected or is_precompiled or diagnosis.cause is causes.IMAGE_MISSING)


def _left_alone(node: GpuNode, diagnosis: Diagnosis | None, blocks: bool) -> NodeResult:
    """Return the result for a node that gets no new driver. A fault beyond the driver is a warning, not a failure."""
    if diagnosis is None:
        return OK
    finding = diagnosis.finding
    if finding.severity is Severity.ERROR and blocks:
        return NodeResult.of(Status.BLOCKED, Code.NODE_UNHEALTHY, str(diagnosis), finding)
    is_starting = diagnosis.is_transient and node.has_gpu and not node.resources
    if is_starting or diagnosis.cause in (causes.DRIVER_INSTALLING, causes.NODE_NOT_READY):
        return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, str(diagnosis))
    return OK if diagnosis.is_transient else NodeResult.noting(replace(finding, severity=_milder(finding.severity)))


def _milder(severity: Severity) -> Severity:
    return Severity.WARNING if severity is Severity.ERROR else severity
