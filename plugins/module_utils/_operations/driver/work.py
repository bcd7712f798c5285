"""Replacing driver pods through the engine, which is ours to do with `autoUpgrade: false`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..._cluster.reader import ClusterReader
from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Severity, Status
from ..._config.settings import NodeSettings
from ..._gpu.deadlocks import stuck_pods, why_not_forced
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis, Outlook
from ..._gpu.diagnosis.driver_pod import failing_container
from ..._gpu.driver import DriverTarget, is_outdated, platform_of, running_version, target_of, time_to_working
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import DRIVER_VERSION, MIG_CONFIG
from ..._gpu.mig.layout import selected_definition
from ..._gpu.operands import Operand
from ..._gpu.upgrades import has_outdated_pod, will_not_come_up
from ..._gpu.values.tree import lookup
from ..._kube.resources import PODS
from ..._rollout.record import readable_record
from ..._rollout.work import Hands, Need, NodeFailure
from ..mig.methods import by_exec, restart

CURED_ON_THE_WAY = (causes.STUCK_TERMINATING, causes.MIG_DRIFT, causes.PLUGIN_OUTDATED, causes.TOOLKIT_STALE)


class DriverWork:
    name = "driver"

    def __init__(self, settings: Mapping[str, NodeSettings], reader: ClusterReader, only_broken: bool) -> None:
        self._settings, self._reader, self._only_broken = settings, reader, only_broken
        self._kept: set[str] = set()  # the nodes whose driver works, and stays, while something else is mended

    def assess(self, node: GpuNode, diagnosis: Diagnosis | None) -> Need | NodeResult:
        pod, target = node.pod(Operand.DRIVER), target_of(node)
        if not pod or not target or not node.operator or not node.node.ready:
            return _left_alone(node, diagnosis, blocks=node.expects(Operand.DRIVER))
        if node.operator.uses_dra:
            return _not_verifiable(node, diagnosis, target)
        # A driver can load and still fail our verification. Replacing that one is a repair.
        record = readable_record(node.node)
        is_rejected = bool(diagnosis and record and record.work == self.name)
        outdated, works = is_outdated(pod, target), node.planned_repair or (pod.ready and not is_rejected)
        if summary := self._lesser_repair(node, diagnosis):
            self._kept.add(node.name)
            return replace(_need(node, target, is_repair=True), summary=summary)
        self._kept.discard(node.name)
        outdated &= not (works and self._only_broken)
        if not can_cure(node, diagnosis, is_rejected):
            return _left_alone(node, diagnosis, blocks=outdated or not works)
        if not works and diagnosis and diagnosis.is_transient:
            return _left_alone(node, diagnosis, blocks=False)
        if not outdated and (works or not diagnosis or diagnosis.outlook is not Outlook.NEEDS_RESTART):
            return _left_alone(node, diagnosis, blocks=not works)
        if node.is_upgraded_by_operator:
            return NodeResult.of(
                Status.SKIPPED,
                Code.LEFT_TO_OPERATOR,
                f"driver {target.version} is left to the operator's upgrade controller",
            )
        if works and not self._settings[node.name].allow_driver_restart:
            return NodeResult.of(
                Status.SKIPPED,
                Code.RESTART_NOT_ALLOWED,
                "its driver works but is outdated; set allow_driver_restart to restart it",
            )
        if works and diagnosis and not diagnosis.is_transient and diagnosis.cause not in CURED_ON_THE_WAY:
            return NodeResult.of(
                Status.SKIPPED,
                Code.NODE_UNHEALTHY,
                f"its driver is outdated, but it would fail verification ({diagnosis})",
            )
        return replace(_need(node, target, is_repair=not works), uses_exec=bool(self._layout_to_restore(node)))

    def apply(self, hands: Hands) -> None:
        """A pod that is current and only waits on a stuck operand stays: the engine frees it."""
        node = hands.look()
        pod, target = node.pod(Operand.DRIVER), target_of(node)
        if node.name in self._kept:  # also if its trouble has passed during the drain
            if (diagnosis := self._reader.diagnose(node)) and diagnosis.cause is causes.TOOLKIT_STALE:
                restart(hands, node, Operand.TOOLKIT, Operand.VALIDATOR)
            return
        if pod and target and (is_outdated(pod, target) or failing_container(pod)):
            hands.client.delete(PODS, pod)
        if config := self._layout_to_restore(node):
            by_exec(hands, hands.wait(self._not_loaded), self._reader.mig_managers, config)

    def _layout_to_restore(self, node: GpuNode) -> str | None:
        """Unloading the driver wipes the layout, and a manager that hangs does not put it back."""
        is_sliced = any(entry.enabled for entry in selected_definition(node) or ())
        return node.labels.get(MIG_CONFIG) if is_sliced and self._settings[node.name].mig_method == "exec" else None

    def _lesser_repair(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        """What mends the node with no restart of its driver, unless that is due anyway."""
        pod = node.pod(Operand.DRIVER)
        is_due = has_outdated_pod(node) and not self._only_broken and self._settings[node.name].allow_driver_restart
        if not diagnosis or not pod or not pod.ready or is_due:
            return None
        if diagnosis.cause is causes.STUCK_TERMINATING and not all(map(why_not_forced, stuck_pods(node))):
            return "its stuck pods force-deleted"
        return "the container toolkit restarted" if diagnosis.cause is causes.TOOLKIT_STALE else None

    def _not_loaded(self, node: GpuNode) -> str | None:
        diagnosis, pod = self._reader.diagnose(node), node.pod(Operand.DRIVER)
        if diagnosis and diagnosis.outlook.is_permanent:
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        return self.missing(node, diagnosis) or (None if pod and pod.ready else str(diagnosis))

    def conclude(self, hands: Hands, node: GpuNode) -> None:
        """The pod's revision says all that there is to say."""

    def missing(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        pod, target = node.pod(Operand.DRIVER), target_of(node)
        if node.name in self._kept:
            return None
        if not pod or not target or is_outdated(pod, target):
            return "the new driver pod has not appeared"
        if diagnosis and will_not_come_up(node, diagnosis):
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        # A precompiled driver names only its branch, and a digest no version at all.
        loaded = node.labels.get(DRIVER_VERSION)
        if not diagnosis and loaded and ":" not in target.version and not f"{loaded}.".startswith(f"{target.version}."):
            return f"the loaded driver is still {loaded}"
        return None


def can_cure(node: GpuNode, diagnosis: Diagnosis | None, is_rejected: bool) -> bool:
    """Whether a pod from the present template could fare better. `is_rejected`: this pod is what broke the node."""
    if diagnosis is None or not (diagnosis.outlook is Outlook.NEEDS_PERSON or diagnosis.cause is causes.IMAGE_MISSING):
        return True
    pod, target, daemonset = node.pod(Operand.DRIVER), target_of(node), node.driver_daemonset
    if not pod or not target or not daemonset or pod.ready:
        return False
    same_images = {c.image for c in pod.containers} >= {c["image"] for c in daemonset.pod_spec["containers"]}
    is_another = target.version != running_version(node) or not same_images
    is_precompiled = node.operator is not None and bool(lookup(node.operator.spec, "driver.usePrecompiled"))
    return is_another and (is_rejected or is_precompiled or diagnosis.cause is causes.IMAGE_MISSING)


def _need(node: GpuNode, target: DriverTarget, is_repair: bool) -> Need:
    running = running_version(node)
    same = running == target.version
    before = {"driver": f"{running} ({'broken' if is_repair else 'outdated pod'})" if same else running}
    return Need(
        goal=f"driver {target.version} ({target.revision})",
        summary=f"driver {running} restarted" if same else f"driver {running} -> {target.version}",
        change=Change(f"node {node.name}", before, {"driver": target.version}),
        timeout=time_to_working(node),
        is_repair=is_repair,
        platform=platform_of(node),
    )


def _not_verifiable(node: GpuNode, diagnosis: Diagnosis | None, target: DriverTarget) -> NodeResult:
    """Take no node that DRA serves: it could never be verified, and so would never return."""
    left = _left_alone(node, diagnosis, blocks=not node.has_ready_driver_pod)
    if left.status is not Status.OK or not has_outdated_pod(node):
        return left
    reason = f"driver {target.version} is not rolled, because we cannot verify GPUs that DRA offers"
    return NodeResult.of(Status.SKIPPED, Code.NOT_VERIFIED, reason, left.finding)


def _left_alone(node: GpuNode, diagnosis: Diagnosis | None, blocks: bool) -> NodeResult:
    """A fault further down the chain than the driver is worth a warning, but is not this module's failure."""
    if diagnosis is None:
        return OK
    finding = diagnosis.finding
    if finding.severity is Severity.ERROR and blocks:
        return NodeResult.of(Status.BLOCKED, Code.NODE_UNHEALTHY, str(diagnosis), finding)
    is_starting = diagnosis.is_transient and node.has_gpu and not node.resources
    if is_starting or diagnosis.cause in (causes.DRIVER_INSTALLING, causes.NODE_NOT_READY):
        return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, str(diagnosis))
    return NodeResult(
        Status.OK, finding=None if diagnosis.is_transient else replace(finding, severity=_milder(finding.severity))
    )


def _milder(severity: Severity) -> Severity:
    return Severity.WARNING if severity is Severity.ERROR else severity
