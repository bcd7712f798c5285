"""Diagnoses a node by checking, in order, each step that its GPUs depend on.

Only the first step that fails is reported, because it causes the failures of the later steps.
"""

from __future__ import annotations

from ..._common.text import listed
from ..._common.times import format_duration
from ..._kube.selectors import may_run_on
from ..._kube.taints import is_tolerated
from .. import labels
from ..drivers.objects import gets_operators_driver, selects
from ..fleet import GpuNode
from ..operands import Operand, is_essential, operand_of
from ..operator import uses_driver_objects
from ..placement.tolerations import HELD, fixing_values, has_held_taint, lasting_taints
from ..supply.kinds import stand_alone_plugins
from ..supply.plugins import REPORT_ALLOWANCE
from . import causes
from .absences import (
    LONGEST_CREATE_BACKOFF,
    check_nfd_labels,
    check_operator,
    diagnose_missing_deploy_labels,
    diagnose_missing_pod,
    refusal,
)
from .causes import Diagnosis
from .deadlocks import overdue_by, stuck_pods
from .dra import check_gpu_cluster
from .driver_pod import diagnose_driver_pod
from .mig import check_mig_layout, check_mig_manager
from .offers import check_offers, check_without_gpu
from .operand_pods import check_stand_alone_plugin, diagnose_operand, earliest_unready, explain_no_offers
from .pace import START_ALLOWANCE, seconds_without_progress, slow_or_stalled
from .pauses import abandoned_pauses, paused_labels
from .source import DiagnosisSource

NO_SOURCE = DiagnosisSource()


def diagnose(node: GpuNode, source: DiagnosisSource = NO_SOURCE) -> Diagnosis | None:
    """Return the first problem that keeps the node's GPUs from working.

    Return None if the node's pods and resources show working GPUs, or if the node has no GPU.
    """
    if node.planned_repair:
        return None
    if not node.node.ready:
        return causes.NODE_NOT_READY.on(node, "The node is not Ready.")
    if not node.has_gpu:
        return check_nfd_labels(node, source) or check_without_gpu(node)
    return (
        _check_operands_enabled(node)
        or check_gpu_cluster(node)
        or _check_taints(node, source)
        or _check_deploy_labels(node, source)
        or _check_stuck_pods(node)
        or _check_driver_object(node, source)
        or _check_driver(node, source)
        or check_mig_manager(node, source)
        or _check_paused_operands(node, source)
        or check_mig_layout(node, source.manager_log(node))
        or _check_operands(node, source)
        or check_stand_alone_plugin(node, source)
        or _check_offers(node, source)
    )


def _check_operands_enabled(node: GpuNode) -> Diagnosis | None:
    if node.labels.get(labels.DEPLOY + "operands") == "false":
        return causes.OPERANDS_DISABLED.on(node, f"It has the label {labels.DEPLOY}operands=false.")
    return None


def _check_taints(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if a taint keeps a DaemonSet of the GPU stack off the node.

    A NoSchedule taint does not affect running pods, so it breaks a node only once one of those pods is gone.
    """
    if not node.node.taints:
        return None
    others = stand_alone_plugins(node) if node.operator else filter(is_essential, source.daemonsets())
    standalone = [] if node.resources else list(others)
    own = node.operator.daemonsets if node.operator else ()
    for daemonset in (*own, *standalone):
        operand = operand_of(daemonset.pod_labels)
        is_absent = daemonset in standalone or (operand is not None and not node.pod(operand))
        if not is_absent or not may_run_on(daemonset.pod_spec, node.node):
            continue
        taints = [taint for taint in lasting_taints(node.node) if not is_tolerated(taint, daemonset.tolerations)]
        if taints:
            message = f"The taint {listed(map(str, taints))} keeps {daemonset.name} off the node."
            fix = fixing_values([daemonset] if daemonset in standalone else own, taints, node.operator)
            removal = " ".join(f"{taint.key}:{taint.effect}-" for taint in taints)
            remedy = f"{causes.TAINT_NOT_TOLERATED.remedy} This removes it: kubectl taint node {node.name} {removal}"
            return causes.TAINT_NOT_TOLERATED.on(node, message, fix, remedy)
        if has_held_taint(node.node) and not is_tolerated(HELD, daemonset.tolerations):
            return causes.KEPT_OFF_BY_HOLD.on(node, f"The hold's taint {HELD} keeps {daemonset.name} off the node.")
    return None


def _check_deploy_labels(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    if not node.operator or any(label.startswith(labels.DEPLOY) for label in node.labels):
        return None
    if any(node.labels.get(label) == "true" for label in labels.PCI_PRESENT):
        return diagnose_missing_deploy_labels(node, source)
    return check_nfd_labels(node, source)


def _check_stuck_pods(node: GpuNode) -> Diagnosis | None:
    if not (stuck := stuck_pods(node)):
        return None
    late = format_duration(overdue_by(stuck[0], node.now))
    return causes.STUCK_TERMINATING.on(node, f"{stuck[0].name} is still Terminating, {late} after its deadline.")


def _check_driver_object(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if the node is labelled for a driver, but no NVIDIADriver's DaemonSet would give it one.

    Its GPUs may work until the next reboot. A GPUCluster with no NVIDIADriver at all relies on the hosts' drivers,
    unless its Helm values say otherwise.
    """
    operator, is_wanted = node.operator, gets_operators_driver(node.node)
    if not is_wanted or not operator or not operator.policy or not uses_driver_objects(operator.policy):
        return None
    relies_on_hosts = operator.uses_dra and not operator.drivers and not operator.lacks_drivers
    if not operator.enables(Operand.DRIVER) or node.driver_daemonset or relies_on_hosts:
        return None
    if operator.drivers is not None and not any(selects(driver, node.node) for driver in operator.drivers):
        message = f"It has the label {labels.DEPLOY}driver=true, but no NVIDIADriver selects it."
        return causes.DRIVER_UNOWNED.on(node, message)
    if node.has_ready_driver_pod:
        return None
    awaited = "No NVIDIADriver has a DaemonSet for it."
    found = slow_or_stalled(node, causes.DRIVER_INSTALLING, awaited)
    return found if found.is_transient else check_operator(node, source, awaited, is_overdue=True) or found


def _check_driver(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    pod = node.pod(Operand.DRIVER)
    if not node.expects(Operand.DRIVER) or (pod and pod.ready):
        return None
    if pod:
        return diagnose_driver_pod(node, pod, source)
    daemonset = node.driver_daemonset
    changed = max((revision.created for revision in node.operator.revisions), default=0) if node.operator else 0
    if daemonset and (refused := refusal(daemonset, source, max(changed, node.now - LONGEST_CREATE_BACKOFF))):
        return refused.on(node, causes.DRIVER_POD_REFUSED)
    return diagnose_missing_pod(node, Operand.DRIVER, causes.DRIVER_INSTALLING, source)


def _check_paused_operands(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    if not (paused := paused_labels(node)):
        return None
    if abandoned_pauses(node, source.manager_log(node)) or seconds_without_progress(node) > REPORT_ALLOWANCE:
        return causes.LABELS_PAUSED.on(
            node, f"Neither the driver manager nor the MIG manager is working, yet {listed(paused, 3)} remain paused."
        )
    return causes.OPERAND_STARTING.on(node, "Its operands are paused.")


def _check_operands(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    if operand := earliest_unready(node):
        return diagnose_operand(node, operand, source)
    if node.expects(Operand.GFD) and not labels.is_discovered(node.node):
        awaited, pod = "GPU feature discovery has not labelled it", node.pod(Operand.GFD)
        is_overdue = seconds_without_progress(node) > START_ALLOWANCE
        said = f"; {source.describe_running(pod)}" if pod and is_overdue else ""
        return slow_or_stalled(node, causes.LABELS_PENDING, f"{awaited}{said}.")
    if _awaits_mig_manager(node) and seconds_without_progress(node) < REPORT_ALLOWANCE:
        return causes.LABELS_PENDING.on(node, "The operator has not started its MIG manager yet.")
    return None


def _awaits_mig_manager(node: GpuNode) -> bool:
    is_enabled = node.operator is not None and node.operator.enables(Operand.MIG_MANAGER)
    is_labelled = labels.DEPLOY + Operand.MIG_MANAGER.value in node.labels
    return is_enabled and not is_labelled and node.labels.get(labels.MIG_CAPABLE) == "true"


def _check_offers(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    found = check_offers(node)
    return explain_no_offers(node, found, source) if found and found.cause is causes.NO_GPUS else found
