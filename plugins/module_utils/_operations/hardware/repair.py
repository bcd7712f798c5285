"""Repairing a node's GPUs through the engine, with the lightest remedy that fits."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Callable, Optional

from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import shortened
from ..._common.times import parse_timestamp
from ..._config.rollout_options import RolloutOptions
from ..._config.settings import NodeSettings
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers.versions import time_to_working
from ..._gpu.fleet import GpuNode
from ..._gpu.health import history
from ..._gpu.health.history import Fault
from ..._gpu.health.signs import Hardware, Remedy, heaviest
from ..._gpu.operands import Operand
from ..._rollout.goals import HARDWARE, Goal
from ..._rollout.model import Action, Done, Fail, NodeView, Verdict
from ..._rollout.planning.faults import is_treated
from ..._rollout.planning.plan import failed_earlier
from ..._rollout.running import quarantine
from ..._rollout.stored.record import QUARANTINE
from ..._rollout.work import ActionFailed, ClaimedNode, Rollout, Work
from ..operand_control import restart
from .findings import Examined
from .node_reboot import REBOOT_TIMEOUT
from .reset import RunCommand, can_reset, reset_gpus

Examine = Callable[[GpuNode], tuple[Optional[Diagnosis], Hardware]]
TIMEOUT = 900
CLEARS_WITHIN = 180  # seconds after a remedy in which a monitor may still report the fault from before
SUMMARIES = {
    Remedy.NONE: "its GPUs work again after a reboot",
    Remedy.RESTART_PLUGIN: "its device plugin restarted after an Xid that is no hardware fault",
    Remedy.RESET: "its GPUs reset",
    Remedy.REBOOT: "rebooted for a GPU fault",
}


def with_hardware(
    rollout: Rollout,
    settings: Mapping[str, NodeSettings],
    troubled: Mapping[str, Examined],
    examine: Examine,
    run_command: RunCommand,
) -> Rollout:
    """Return the rollout, which now first quarantines and repairs the troubled nodes as `on_gpu_fault` says."""
    acted_on = {name: settings[name] for name in troubled if settings[name].rollout.on_gpu_fault != "report"}
    return replace(
        rollout,
        works=(HardwareWork(settings, examine, run_command), *rollout.works),
        targets={**rollout.targets, **acted_on},
        decides={**rollout.decides, HARDWARE: settings.keys()},
        faulty=[name for name in acted_on if troubled[name].hardware.is_faulty],
        verdict_of=lambda node: examine(node)[1],
    )


class HardwareWork(Work):
    """Repairs quarantined nodes by their stored fault, since a restart of the device plugin may have hidden its signs.

    Each node has a goal of its own, because one node's hardware says nothing about another's.
    """

    kind = HARDWARE

    def __init__(self, settings: Mapping[str, NodeSettings], examine: Examine, run: RunCommand) -> None:
        self._options = {name: own.rollout for name, own in settings.items() if own.rollout.on_gpu_fault == "repair"}
        self._examine, self._run_command = examine, run

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        if node.name not in self._options:
            return None
        record, options, is_quarantined = node.record, self._options[node.name], quarantine.is_quarantined(node.node)
        hardware = self._examine(node.gpu)[1] if is_quarantined or node.diagnosis else Hardware()
        if not is_quarantined and hardware.remedy is not Remedy.RESTART_PLUGIN:
            return OK
        if record and set(record.holds) - {QUARANTINE}:
            return NodeResult.of(Status.SKIPPED, Code.ON_HOLD, f"not repaired while it is {record.state}")
        return _for_fault(node, hardware, options) if is_quarantined else _for_withdrawn_gpu(node.gpu, options)

    def is_current(self, action: Action, node: NodeView) -> bool:
        return isinstance(self.plan(node), Action)

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        node, remedy = claimed.read(), Remedy(action.args["remedy"])
        options, before = self._options[node.name], self._examine(node)[1]
        if remedy is Remedy.RESTART_PLUGIN:
            restart(claimed, node, Operand.PLUGIN)
        elif remedy is Remedy.NONE or node.node.boot_id != action.args["boot_id"]:
            return
        elif remedy is Remedy.REBOOT:
            claimed.reboot(options.reboot_image, action.args["boot_id"])
        elif failure := self._reset(claimed, node):
            hint = "" if options.reboot_method == "pod" else "; reboot_method: pod would let it be rebooted"
            raise ActionFailed(failure + hint)
        if before.remedy is Remedy.RESTART_PLUGIN and not quarantine.is_quarantined(node.node):
            with suppress(UnreadableFormat):  # the next plan reports it
                claimed.patch({"metadata": {"annotations": history.with_new_fault(node.node, before, node.now)}})

    def escalate(self, action: Action, node: NodeView, cause: str) -> dict[str, str] | None:
        """Return the annotation that asks for a reboot, if a reset has not cured the fault and a reboot is allowed."""
        is_reset = action.args["remedy"] == Remedy.RESET and node.node.boot_id == action.args["boot_id"]
        if is_reset and quarantine.is_quarantined(node.node) and _may_reboot(node.gpu, self._options[node.name]):
            with suppress(UnreadableFormat, ValueError):
                *earlier, fault = history.read_faults(node.node)
                evidence = shortened(f"{fault.evidence} A reset did not cure it: {cause}.", history.LONGEST_EVIDENCE)
                heavier = replace(fault, needs=Remedy.REBOOT, was_reset=False, evidence=evidence)
                return history.as_annotation([*earlier, heavier])
        return None

    def check(self, action: Action, node: NodeView) -> Verdict:
        diagnosis, hardware = self._examine(node.gpu)
        if hardware.is_faulty and node.record and node.gpu.now > node.record.moment + CLEARS_WITHIN:
            finding = diagnosis.finding if diagnosis else None
            return Fail(f"the fault remains: {_quoted_evidence(hardware)}", finding)
        return Done()

    def _reset(self, claimed: ClaimedNode, node: GpuNode) -> str | None:
        """Reset the GPUs, unless an interrupted run has. Return why that did not cure them."""
        faults = history.read_faults(node.node) if quarantine.is_quarantined(node.node) else []
        if not (faults and faults[-1].was_reset):
            if failure := reset_gpus(claimed, self._run_command):
                return failure
            if faults:
                noted = history.as_annotation([*faults[:-1], replace(faults[-1], was_reset=True)])
                claimed.patch({"metadata": {"annotations": noted}})
        deadline = claimed.read().now + min(CLEARS_WITHIN, claimed.time_left() / 4)
        hardware = self._examine(claimed.wait(lambda now: self._unsettled(now, deadline)))[1]
        return f"the fault outlasted a reset: {_quoted_evidence(hardware)}" if hardware.is_faulty else None

    def _unsettled(self, node: GpuNode, deadline: float) -> str | None:
        """Return what to wait for after a reset. The signs of the fault have until `deadline` to clear."""
        diagnosis, hardware = self._examine(node)
        if hardware.is_faulty:
            return "the signs of the fault to clear" if node.now < deadline else None
        return str(diagnosis) if diagnosis and diagnosis.is_transient else None


def _for_fault(node: NodeView, hardware: Hardware, options: RolloutOptions) -> Action | NodeResult:
    """Return the lightest remedy for a quarantined node's fault, or the result that says why the node gets none."""
    try:
        faults = [each for each in history.read_faults(node.node) if each.needs is not Remedy.RESTART_PLUGIN]
    except UnreadableFormat as error:
        return NodeResult.of(Status.SKIPPED, Code.STATE_UNREADABLE, str(error))
    if not faults:
        return _unavailable(f"its annotation {history.ANNOTATION} is gone, so its fault is not known")
    fault = faults[-1]
    if len(faults) > history.MOST_IN_A_WEEK:
        text = f"it has had {len(faults)} GPU faults since {faults[0].since}, so it stays out for a person"
        return NodeResult.of(Status.SKIPPED, Code.FAULT_RECURRING, text)
    if (needs := heaviest(fault.needs, hardware.remedy)) is Remedy.PERSON:
        return _unavailable("no reset or reboot cures its GPU fault; have the hardware checked")
    may_overrule_test = options.retries or (_has_test(options) and not is_treated(fault, node.node))
    if (record := node.record) and record.failed_test and not may_overrule_test:
        return failed_earlier(str(Goal(HARDWARE, node.name)), record.cause)
    if fault.was_rebooted(node.node):
        return _action(node.gpu, Remedy.NONE, fault)
    is_rebooting = node.record is not None and node.record.awaits_reboot(node.node)
    if not node.node.ready and not is_rebooting:
        return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, "it cannot be repaired while it is not Ready")
    may_reboot = _may_reboot(node.gpu, options)
    has_returned = len(faults) > 1 and may_reboot  # so the lighter remedy was not enough
    if needs is Remedy.RESET and can_reset(node.gpu) and not (is_rebooting or has_returned):
        return replace(_action(node.gpu, Remedy.RESET, fault), may_need_reboot=may_reboot)
    if may_reboot:
        return _action(node.gpu, Remedy.REBOOT, fault)
    why = "its GPUs cannot be reset from a driver pod" if needs is Remedy.RESET else "its GPU fault needs a reboot"
    return _unavailable(f"{why}; reboot it, or set reboot_method: pod")


def _for_withdrawn_gpu(node: GpuNode, options: RolloutOptions) -> Action | NodeResult:
    """Return the action for a sound GPU that the plugin has withdrawn. A restart alone would also hide a real fault."""
    try:
        earlier = [each for each in history.read_faults(node.node) if each.needs is Remedy.RESTART_PLUGIN]
    except UnreadableFormat as error:
        return NodeResult.of(Status.SKIPPED, Code.STATE_UNREADABLE, str(error))
    recent = [each for each in earlier if node.now - parse_timestamp(each.since) < history.WEEK]
    if len(recent) >= history.MOST_IN_A_WEEK:
        repairs = f"{len(recent)} repairs since {recent[0].since}"
        text = f"a GPU is withdrawn again after {repairs}, so it is left to a person"
        return NodeResult.of(Status.SKIPPED, Code.FAULT_RECURRING, text)
    if _has_test(options) and node.pod(Operand.PLUGIN):
        return _action(node, Remedy.RESTART_PLUGIN)
    if can_reset(node):
        return _action(node, Remedy.RESET)
    if node.pod(Operand.PLUGIN):
        return _unavailable("its device plugin is restarted only together with a test; set acceptance_test")
    return _unavailable("its device plugin is not the operator's; test the GPU, and then restart the plugin")


def _quoted_evidence(hardware: Hardware) -> str:
    """Return the first sentence of the evidence in quotes, to end a node's reason."""
    sentence = hardware.evidence[0].rstrip(".")
    return f'"{sentence}"'


def _has_test(options: RolloutOptions) -> bool:
    return bool(options.acceptance_test and options.acceptance_test.image)


def _may_reboot(node: GpuNode, options: RolloutOptions) -> bool:
    return options.reboot_method == "pod" and bool(node.node.boot_id)


def _unavailable(text: str) -> NodeResult:
    return NodeResult.of(Status.SKIPPED, Code.REPAIR_UNAVAILABLE, f"not repaired: {text}")


def _action(node: GpuNode, remedy: Remedy, fault: Fault | None = None) -> Action:
    reboots = remedy is Remedy.REBOOT
    return Action(
        Goal(HARDWARE, node.name),
        Code.GPU_REPAIRED,
        SUMMARIES[remedy],
        Change(f"node {node.name}", {"GPUs": "faulty" if fault else "withdrawn"}, {"GPUs": "repaired"}),
        TIMEOUT + time_to_working(node) + (REBOOT_TIMEOUT if reboots else 0),
        {"remedy": remedy.value, "boot_id": (fault or node.node).boot_id},
        is_repair=True,
        uses_exec=remedy is Remedy.RESET,
        reboots=reboots,
    )
