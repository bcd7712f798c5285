"""Weighs all the evidence about a node's GPUs, and joins the verdict to the diagnosis of its software."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..._common.outcome import Finding, Severity
from ..._common.text import listed
from ..diagnosis import causes
from ..diagnosis.causes import Diagnosis
from ..fleet import GpuNode
from ..supply.resources import gpu_resources
from . import xids
from .conditions import condition_signs
from .like_nodes import LikeNodes
from .metrics import Sample, metric_signs
from .signs import Hardware, Remedy, Sign

# The diagnoses that are about the hardware themselves.
OF_HARDWARE = (causes.DEVICE_UNHEALTHY, causes.GPU_MISSING, causes.GPU_FAULT)
# The diagnoses that name no cause, so that a hardware fault is the better explanation.
GENERAL = (
    *causes.UNVERIFIABLE,
    *(causes.NO_GPUS, causes.OPERAND_NOT_READY, causes.OPERAND_STARTING, causes.DRIVER_FAILED, causes.PROBE_FAILING),
    *(causes.DRIVER_STALLED, causes.CANNOT_START, causes.SIDECAR_FAILING, causes.NO_HOST_DRIVER),
    *(causes.FABRIC_NOT_READY, causes.MIG_OVERDUE),
)
FINDING_IDS = frozenset(cause.id for cause in (*OF_HARDWARE, causes.GPU_SUSPECT))
ADVICE = {
    Remedy.NONE: "Look at the node's GPUs with nvidia-smi. If its number of GPUs is meant, declare that as gpus.",
    Remedy.RESTART_PLUGIN: (
        "The Xid shows no hardware fault, but the GPU stays withdrawn until the device plugin restarts. Test it first: "
        "gpu_fleet_on_gpu_fault: repair, with gpu_fleet_acceptance_test: dcgm, does both."
    ),
    Remedy.RESET: (
        "Look for Xid errors in the kernel log, and reset the GPU, as gpu_fleet_on_gpu_fault: repair does. A restart "
        "of the device plugin would only hide the fault."
    ),
    Remedy.REBOOT: "Reboot the node, as gpu_fleet_on_gpu_fault: repair does with gpu_fleet_reboot_method: pod.",
    Remedy.PERSON: (
        "No reset or reboot cures this; have the hardware checked. gpu_fleet_on_gpu_fault: quarantine keeps new pods "
        "off the node."
    ),
}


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
    signs += list(_withdrawn_signs(node, source)) or _diagnosed_signs(node, software)
    if not node.declared_gpus and (fewer := source.like_nodes.sign_of(node.node)):
        signs.append(fewer)
    why_unknown = "" if node.has_gpu and node.resources else "It offers no GPU, so nothing shows whether its GPUs work."
    if signs or (source.reads_all_metrics and node.has_gpu):
        if not isinstance(samples := source.metrics(node), Unreadable):
            signs += metric_signs(samples)
        elif source.reads_all_metrics:
            why_unknown = why_unknown or f"It offers its GPUs, but their metrics were not read: {samples.why}."
    if software and not why_unknown:
        why_unknown = f"Its GPUs cannot be judged while it has the finding {software.cause.id}."
    return Hardware(tuple(signs), why_unknown)


def _withdrawn_signs(node: GpuNode, source: HardwareSource) -> Iterator[Sign]:
    """Yield the signs of GPUs that the device plugin has marked unhealthy, which leaves allocatable below capacity.

    A plugin that is down or restarting withdraws all its GPUs too, so a node that offers none needs an XID as well.
    """
    capacity, offered = gpu_resources(node.node.capacity, node.node), node.allocatable_gpus
    lacking = {name: count for name, count in capacity.items() if offered.get(name, 0) < count}
    in_part = {name: count for name, count in lacking.items() if name in offered}
    if not lacking:
        return
    codes = xids.mentioned_in(source.plugin_log(node))
    counts = [f"{count - offered.get(name, 0)} of {count} {name}" for name, count in (in_part or lacking).items()]
    evidence = f"Its device plugin has marked {listed(counts)} as unhealthy"
    if codes:
        remedy = xids.remedy_for(codes, if_unclear=Remedy.RESET)
        yield Sign(
            f"{evidence}, after {xids.describe(codes)}.", Remedy.RESTART_PLUGIN if remedy is Remedy.NONE else remedy
        )
    elif in_part:
        yield Sign(f"{evidence}.", Remedy.RESET)


def _diagnosed_signs(node: GpuNode, software: Diagnosis | None) -> list[Sign]:
    if software is None or software.cause not in OF_HARDWARE:
        return []
    if not node.has_gpu:  # it is more likely in the wrong pool than without all its GPUs
        return [Sign(software.finding.message)]
    return [
        Sign(software.finding.message, Remedy.RESET if software.cause is causes.DEVICE_UNHEALTHY else Remedy.REBOOT)
    ]


def joined(node: GpuNode, software: Diagnosis | None, hardware: Hardware) -> Diagnosis | None:
    """Return what keeps the node's GPUs from working: the hardware, unless the software has a cause of its own."""
    is_withdrawn = hardware.remedy is Remedy.RESTART_PLUGIN
    if not (hardware.is_faulty or is_withdrawn) or (software and software.cause not in (*OF_HARDWARE, *GENERAL)):
        return software
    cause = causes.DEVICE_UNHEALTHY if is_withdrawn else causes.GPU_FAULT
    cause = software.cause if software and software.cause in OF_HARDWARE else cause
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
    remedy = ADVICE[hardware.remedy]
    if id == causes.GPU_MISSING.id:
        remedy += " If the number is meant so, correct gpus in the fleet file, or uncordon it with verify: false."
    return Finding(id, severity, node.name, " ".join(hardware.evidence[:4]), remedy)
