"""Finds which of the operands that start after the driver blocks the others, and why."""

from __future__ import annotations

from dataclasses import replace

from ..._kube.pods import Container, Pod
from .. import labels
from ..fleet import GpuNode
from ..operands import Operand
from ..supply.kinds import kind_of, stand_alone_plugins
from . import causes
from .absences import diagnose_missing_pod, why_no_pod
from .causes import Diagnosis
from .pace import SETUP_ALLOWANCE, START_ALLOWANCE, VALIDATORS_PODS, seconds_without_progress
from .quoting import quoted
from .remedies import in_values
from .signs import find_sign
from .source import DiagnosisSource
from .trouble import Trouble, find_trouble, first_failing, last_advance, outdated_by_reboot

CHAIN = (Operand.TOOLKIT, Operand.VALIDATOR, Operand.PLUGIN, Operand.GFD, Operand.MIG_MANAGER)
NO_RUNTIME = 'no runtime for "nvidia" is configured'
DRIVER_STEP, TOOLKIT_STEP, PLUGIN_STEP = "driver-validation", "toolkit-validation", "plugin-validation"
# The apps of the pods that an operand waits for, apart from the operands before it.
HELPERS = {Operand.VALIDATOR: VALIDATORS_PODS, Operand.PLUGIN: ("nvidia-device-plugin-mps-control-daemon",)}


def earliest_unready(node: GpuNode) -> Operand | None:
    """Return the operand that is not Ready and that the others wait for, or None if all are Ready.

    The later operands wait for the validator, except during its last step, in which the validator waits for the device
    plugin.
    """
    chain = (*kind_of(node).operands, *CHAIN)
    unready = [operand for operand in chain if node.expects(operand) and not node.is_running(operand)]
    validator = node.pod(Operand.VALIDATOR)
    if validator and _init_step(validator) in (PLUGIN_STEP, None):
        unready.sort(key=lambda operand: operand is Operand.VALIDATOR)
    return unready[0] if unready else None


def diagnose_operand(node: GpuNode, operand: Operand, source: DiagnosisSource) -> Diagnosis:
    """Return why the operand is not Ready, which may be that it is just starting."""
    pod = node.pod(operand)
    if pod is None:
        return diagnose_missing_pod(node, operand, causes.OPERAND_STARTING, source)
    is_overdue = seconds_without_progress(node) > START_ALLOWANCE
    toolkit = node.pod(Operand.TOOLKIT)
    since = toolkit.ready_changed if toolkit and toolkit is not pod else 0
    if found := _check_runtime(node, pod, source, max(since, pod.created) + SETUP_ALLOWANCE):
        return found
    trouble = find_trouble(pod, source, node.now, is_overdue, since)
    if not (trouble and trouble.cause) and _init_step(pod) not in (DRIVER_STEP, TOOLKIT_STEP):
        trouble = _trouble_of_helpers(node, operand, source, is_overdue or trouble is not None) or trouble
    if trouble is None:
        return causes.OPERAND_STARTING.on(node, f"{pod.name} is not Ready.")
    if trouble.cause is None and operand is Operand.VALIDATOR and _init_step(pod) == PLUGIN_STEP and not node.resources:
        trouble = _trouble_of_ready_plugin(node.pod(Operand.PLUGIN), source) or trouble
    return _diagnosis_of(node, pod, trouble, source)


def check_stand_alone_plugin(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    """Return what is wrong with the pod of a plugin that is not the operator's, if the node offers no GPU."""
    if node.resources or (node.node.slices is None and kind_of(node).operands == (Operand.DRA_PLUGIN,)):
        return None
    for daemonset in stand_alone_plugins(node):
        pod = source.pod_of(daemonset, node)
        if pod is None:
            is_overdue = node.now - max(daemonset.created, node.node.created) > START_ALLOWANCE
            if found := why_no_pod(node, daemonset, source, is_overdue):
                return found
        elif not pod.ready:
            trouble = find_trouble(pod, source, node.now, node.now - last_advance(pod) > START_ALLOWANCE)
            if trouble is None:
                return causes.OPERAND_STARTING.on(node, f"{pod.name} is not Ready.")
            return _diagnosis_of(node, pod, trouble, source)
    return None


def explain_no_offers(node: GpuNode, found: Diagnosis, source: DiagnosisSource) -> Diagnosis:
    """Return the diagnosis that the node offers no GPU, with the reason if the labels or a plugin's log show one.

    A plugin can be Ready and offer nothing, since by default it waits when it finds no GPU.
    """
    stand_alone = (source.pod_of(daemonset, node) for daemonset in stand_alone_plugins(node))
    plugin = node.pod(Operand.PLUGIN) or next(filter(None, stand_alone), None)
    trouble = _trouble_of_helpers(node, Operand.PLUGIN, source, is_overdue=True) or _trouble_of_ready_plugin(
        plugin, source
    )
    if trouble:
        return trouble.after(found.finding.message).on(node, found.cause)
    if plugin:
        return found.cause.on(node, f"{found.finding.message} Its plugin is up; {source.describe_running(plugin)}.")
    if node.operator and not any(label.startswith((labels.DEPLOY, *labels.PCI_PRESENT)) for label in node.labels):
        message = f"{found.finding.message} The operator ignores it, as it lacks the label {labels.PCI_PRESENT[0]}."
        remedy = f"Check that lspci shows the GPU. If no node feature discovery runs, {in_values('nfd.enabled', True)}."
        return found.cause.on(node, message, remedy=remedy)
    return found


def _init_step(pod: Pod) -> str | None:
    """Return the name of the init container that the pod has reached."""
    return next((container.name for container in pod.containers if container.is_init and not container.ready), None)


def _check_runtime(node: GpuNode, pod: Pod, source: DiagnosisSource, settled: float) -> Diagnosis | None:
    """Return a diagnosis if the container runtime still lacks the handler `nvidia` after the time `settled`."""
    event = source.event_matching(pod, NO_RUNTIME) if pod.phase == "Pending" and node.now > settled else None
    if event is None or event.last_seen <= settled:
        return None
    if not node.expects(Operand.TOOLKIT):
        remedy = f"Configure the runtime nvidia on the host with nvidia-ctk, or {in_values('toolkit.enabled', True)}."
        return causes.RUNTIME_MISSING.on(node, f"{pod.name} gets {quoted(event.message)}.", remedy=remedy)
    message = f"The driver and the toolkit are up, yet {pod.name} gets {quoted(event.message)}."
    return causes.RUNTIME_MISSING.on(node, message)


def _trouble_of_helpers(node: GpuNode, operand: Operand, source: DiagnosisSource, is_overdue: bool) -> Trouble | None:
    helpers = (pod for pod in node.pods if pod.labels.get("app") in HELPERS.get(operand, ()) and not pod.terminating)
    newest = {pod.labels["app"]: pod for pod in sorted(helpers, key=lambda pod: pod.created)}
    for pod in (pod for pod in newest.values() if not pod.ready and pod.phase != "Succeeded"):
        # The validator replaces its pod at each attempt, so that pod may be young however long it has been failing.
        is_late = is_overdue and (bool(first_failing(pod)) or node.now - last_advance(pod) > SETUP_ALLOWANCE)
        if trouble := find_trouble(pod, source, node.now, is_late):
            return trouble
    return None


def _trouble_of_ready_plugin(plugin: Pod | None, source: DiagnosisSource) -> Trouble | None:
    found = find_sign(source.lines_of_running(plugin)) if plugin and plugin.ready else None
    if plugin is None or found is None:
        return None
    return Trouble.from_sign(found[0], f"{plugin.name} logged {quoted(found[1], found[0].pattern)}.", plugin.namespace)


def _diagnosis_of(node: GpuNode, pod: Pod, trouble: Trouble, source: DiagnosisSource) -> Diagnosis:
    """Return the diagnosis for the pod's trouble, which also depends on its init container and on the node's state."""
    failing = first_failing(pod)
    if trouble.cause in outdated_by_reboot(node, failing):
        return causes.OPERAND_STARTING.on(node, f"{pod.name} has not yet run since the node came back.")
    if trouble.cause is None and failing and _is_stale(node, pod, failing, trouble, source):
        return causes.TOOLKIT_STALE.on(node, trouble.evidence)
    waits_for_host = _init_step(pod) == DRIVER_STEP and not failing and not node.expects(Operand.DRIVER)
    if trouble.cause is None and waits_for_host and any(c.state == "running" for c in pod.containers):
        trouble = replace(trouble, remedy="").after("The operator installs no driver there.")
        return trouble.on(node, causes.NO_HOST_DRIVER)
    return trouble.on(node, causes.OPERAND_NOT_READY)


def _is_stale(node: GpuNode, pod: Pod, failing: Container, trouble: Trouble, source: DiagnosisSource) -> bool:
    """Return whether a restart of the toolkit can cure the failure.

    That restart needs a drain, so the answer is no if the pod shows any other reason.
    """
    if failing.name != TOOLKIT_STEP or not node.is_running(Operand.TOOLKIT):
        return False
    if trouble.sign:
        return trouble.sign.may_be_stale
    has_run = failing.last_exit.get("reason") not in ("StartError", "ContainerCannotRun")
    return has_run and not failing.last_exit.get("message") and not source.useful_lines(pod, failing)
