"""Weighs all the evidence about a node's GPUs, and joins the verdict to the diagnosis of its software."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._common.outcome import Finding, Severity
from ..diagnosis import causes
from ..diagnosis.causes import Diagnosis
from ..diagnosis.offers import gpus_in_capacity
from ..diagnosis.remedies import CORDON, REPAIR, SMI, filled
from ..fleet import GpuNode
from ..labels import MIG_RESOURCE, counts_mig_devices
from ..supply import kinds
from .conditions import condition_signs
from .like_nodes import LikeNodes
from .metrics import Sample, metric_signs
from .signs import Hardware, Remedy, Sign
from .withdrawn import logged_signs, short_resources, unoffered_mig_sign, withdrawn_signs

# The causes that are themselves about the hardware.
OF_HARDWARE = (causes.DEVICE_UNHEALTHY, causes.GPU_MISSING, causes.GPU_FAULT, causes.GPU_NEEDS_RESET)
# The causes that describe only a symptom, so that a hardware fault is the better explanation.
GENERAL = (
    *causes.UNVERIFIABLE,
    *(causes.NO_GPUS, causes.OPERAND_NOT_READY, causes.OPERAND_STARTING, causes.DRIVER_FAILED, causes.PROBE_FAILING),
    *(causes.DRIVER_STALLED, causes.CANNOT_START, causes.SIDECAR_FAILING, causes.NO_HOST_DRIVER),
    *(causes.FABRIC_NOT_READY, causes.MIG_OVERDUE),
)
ADVICE = {
    Remedy.NONE: f"If its number of GPUs is right, declare that as gpus in its pool. Otherwise look at its GPUs: {SMI}",
    Remedy.RESTART_PLUGIN: (
        "The Xid shows no hardware fault, but the GPU stays withdrawn until the device plugin restarts. To restart it "
        f"and test the GPU, run: {REPAIR} -e gpu_fleet_acceptance_test={{preset}}"
    ),
    Remedy.RESET: (
        "Look for Xid errors in the kernel log. A restart of the device plugin would only hide the fault. To reset the "
        f"GPU once the node's jobs have ended, run: {REPAIR}"
    ),
    Remedy.REBOOT: f"To reboot the node once its jobs have ended, run: {REPAIR} -e gpu_fleet_reboot_method=pod",
    Remedy.PERSON: f"No reset or reboot cures this; have the hardware checked. To keep new pods off it, run: {CORDON}",
}
IF_MEANT = "If that number is right, correct gpus in the fleet file, or uncordon it with -e gpu_fleet_verify=false."


@dataclass(frozen=True)
class Unreadable:
    why: str


class HardwareSource:
    """Supplies the evidence that costs a request. This base class has none."""

    reads_all_metrics = False  # also those of nodes that show no other sign
    like_nodes = LikeNodes(())

    def plugin_log(self, node: GpuNode) -> str:
        """Return the log of the node's device plugin, if the plugin is Ready."""
        return ""

    def metrics(self, node: GpuNode) -> Sequence[Sample] | Unreadable:
        return Unreadable("they were not asked for")


def judge(node: GpuNode, software: Diagnosis | None, source: HardwareSource) -> Hardware:
    """Return the verdict on the node's GPUs. `software` is the diagnosis of its driver, operands and resources."""
    if node.planned_repair:
        return Hardware()
    is_up = software is None or (software.cause in OF_HARDWARE and bool(node.resources))
    signs = list(condition_signs(node.node, is_up)) if node.has_gpu else []
    if not node.node.ready:
        return Hardware(tuple(signs), "The node is not Ready.")
    withdrawn = withdrawn_signs(node, source.plugin_log(node)) if short_resources(node) else []
    unoffered = None if withdrawn else _unoffered_sign(node, software)
    if unoffered:
        logged = logged_signs("Its device plugin has withdrawn a GPU", source.plugin_log(node))
        signs = [unoffered, *(sign for sign in logged if sign.is_fault), *signs]
    else:
        signs = [*withdrawn, *_diagnosed_signs(node, software, withdrawn), *signs]
    if not node.declared_gpus and (fewer := source.like_nodes.sign_of(node.node)):
        signs.append(fewer)
    why_unknown = "" if node.has_gpu and node.resources else "It offers no GPU, so nothing shows whether its GPUs work."
    if signs or (source.reads_all_metrics and node.has_gpu):
        if not isinstance(samples := source.metrics(node), Unreadable):
            signs += metric_signs(samples)
        elif source.reads_all_metrics:
            why_unknown = why_unknown or f"It offers its GPUs, but their metrics were not read: {samples.why}."
    if unoffered and len(signs) > 1 and software:  # another sign agrees, so no GPU was left out on purpose
        signs[0] = replace(unoffered, remedy=Remedy.REBOOT)
    if software and not why_unknown:
        why_unknown = f"Its GPUs cannot be judged while it has the finding {software.cause.id}."
    return Hardware(tuple(signs), why_unknown)


def _unoffered_sign(node: GpuNode, software: Diagnosis | None) -> Sign | None:
    """Return a sign if GPUs are not offered although none is marked unhealthy, which may be on purpose."""
    if software is None:
        return unoffered_mig_sign(node)
    is_of_plugin = software.cause is causes.DEVICE_UNHEALTHY and kinds.kind_of(node) is kinds.DEVICE_PLUGIN
    return (
        Sign(software.finding.message)
        if is_of_plugin and (gpus_in_capacity(node) or not short_resources(node))
        else None
    )


def _diagnosed_signs(node: GpuNode, software: Diagnosis | None, withdrawn: Sequence[Sign]) -> list[Sign]:
    """Return the diagnosis as a sign, if it is of the hardware and adds to the signs of withdrawn GPUs."""
    if software is None or software.cause not in OF_HARDWARE:
        return []
    if any(sign.is_fault for sign in withdrawn) or (withdrawn and software.cause is causes.DEVICE_UNHEALTHY):
        return []
    if not node.has_gpu:  # it is more likely in the wrong pool than without all its GPUs
        return [Sign(software.finding.message)]
    needs_reset = software.cause in (causes.DEVICE_UNHEALTHY, causes.GPU_NEEDS_RESET)
    return [Sign(software.finding.message, Remedy.RESET if needs_reset else Remedy.REBOOT)]


def joined(node: GpuNode, software: Diagnosis | None, hardware: Hardware) -> Diagnosis | None:
    """Return what keeps the node's GPUs from working: the hardware, unless the software has a cause of its own."""
    is_withdrawn = hardware.remedy is Remedy.RESTART_PLUGIN
    if software and software.cause is causes.DEVICE_UNHEALTHY and hardware.signs:
        return Diagnosis(software.cause, _finding(software.cause.id, node, hardware))
    if not (hardware.is_faulty or is_withdrawn) or (software and software.cause not in (*OF_HARDWARE, *GENERAL)):
        return software
    cause = causes.DEVICE_UNHEALTHY if is_withdrawn else causes.GPU_FAULT
    cause = software.cause if software and software.cause is causes.GPU_MISSING else cause
    return Diagnosis(cause, _finding(cause.id, node, hardware))


def finding_of(node: GpuNode, diagnosis: Diagnosis | None, hardware: Hardware) -> Finding | None:
    """Return the finding that reports the verdict, if there is a sign. `diagnosis` is the one that `joined` gave."""
    if not hardware.signs:
        return None
    if diagnosis and diagnosis.cause in OF_HARDWARE:
        return diagnosis.finding
    return _finding((causes.GPU_FAULT if hardware.is_faulty else causes.GPU_SUSPECT).id, node, hardware)


def as_warning(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.WARNING)


def _finding(id: str, node: GpuNode, hardware: Hardware) -> Finding:
    severity = Severity.ERROR if hardware.is_faulty else Severity.WARNING
    is_sliced = counts_mig_devices(node.node) or any(name.startswith(MIG_RESOURCE) for name in node.resources)
    remedy = filled(ADVICE[hardware.remedy], node).replace("{preset}", "cuda" if is_sliced else "dcgm")
    if id == causes.GPU_MISSING.id:
        remedy = f"{IF_MEANT} {remedy}"
    return Finding(id, severity, node.name, " ".join(hardware.evidence[:4]), remedy)
