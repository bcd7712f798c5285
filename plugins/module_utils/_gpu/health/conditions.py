"""The node conditions with which NVSentinel, the clouds and node-problem-detector report on GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..._common.text import shortened
from ..._kube.objects import Condition, Node
from . import xids
from .signs import Remedy, Sign, heaviest

LONGEST_QUOTE = 400


@dataclass(frozen=True)
class Row:
    types: str  # a regular expression
    remedy: Remedy  # unless the condition names XIDs or an action; NONE makes the node only suspect
    bad_status: str = "True"
    reason: str = ""  # the start of the condition's reason
    lists_xids: bool = False  # its XIDs decide, so an application's XID is no sign at all
    needs_driver: bool = False  # its check also fails while the driver or the device plugin is down
    least: Remedy = Remedy.NONE  # the lightest remedy that clears the condition


def _eks(reason: str, remedy: Remedy, lists_xids: bool = False, needs_driver: bool = False) -> Row:
    return Row("AcceleratedHardwareReady", remedy, "False", reason, lists_xids, needs_driver)


# The first row that matches a condition applies.
ROWS = (
    # NVSentinel
    Row("Gpu(Mem|Inforom|Sm|Nvlink|Mcu|Pmu)Watch", Remedy.RESET),
    Row("GpuPcieWatch|SysLogsSXIDError|SysLogsGPUFallenOff", Remedy.REBOOT),
    Row("Gpu(Thermal|ThermalMargin|Power|PowerBrake)Watch", Remedy.PERSON),
    Row("GpuDriverWatch", Remedy.NONE, needs_driver=True),
    Row("SysLogsXIDError", Remedy.RESET, lists_xids=True),
    # EKS
    _eks("NvidiaXID", Remedy.RESET, lists_xids=True),
    _eks("NvidiaDeviceCountMismatch", Remedy.REBOOT, needs_driver=True),
    _eks("DCGMError", Remedy.NONE, needs_driver=True),
    _eks("FabricManagerNotRunning", Remedy.NONE, needs_driver=True),
    _eks("", Remedy.RESET),
    # AKS
    Row("GPUMissing", Remedy.REBOOT, needs_driver=True),
    Row("NVLinkStatusInactive", Remedy.RESET, needs_driver=True),
    Row("XIDErrors?", Remedy.RESET, lists_xids=True),
    Row("IBLinkFlapping", Remedy.NONE),
    Row("UnhealthyNvidia(DevicePlugin|DCGMServices)", Remedy.NONE, needs_driver=True),
    # GKE
    Row("XidCriticalError", Remedy.REBOOT, lists_xids=True, least=Remedy.REBOOT),
    # OCI
    Row("GpuCount", Remedy.REBOOT, needs_driver=True),
    Row("GpuBus", Remedy.REBOOT),
    Row("Gpu(Ecc|RowRemap|BadPages)", Remedy.RESET),
    Row("GpuXid", Remedy.RESET, lists_xids=True),
    Row("GpuPcie|NvlinkSpeed", Remedy.NONE),
    Row("Gpu(FabricMgr|Imex)", Remedy.NONE, needs_driver=True),
    # node-problem-detector, as NVIDIA's example for autoscalers sets it up
    Row(r"nvidia\.com/GPUReady", Remedy.NONE, "False", needs_driver=True),
    # Any other watch of NVSentinel, which is a fault if it recommends an action
    Row(r"Gpu\w+Watch", Remedy.NONE),
)
# The actions that a message can name: NVSentinel's, and the driver's own in an XID 154.
NAMED_ACTIONS = {
    "Action=COMPONENT_RESET": Remedy.RESET,
    "Action=RESTART_VM": Remedy.REBOOT,
    "Action=RESTART_BM": Remedy.REBOOT,
    "Action=REPLACE_VM": Remedy.PERSON,
    "Action=CONTACT_SUPPORT": Remedy.PERSON,
    "Action=RUN_FIELDDIAG": Remedy.PERSON,
    "GPU Reset Required": Remedy.RESET,
    "Drain and Reset": Remedy.RESET,
    "Node Reboot Required": Remedy.REBOOT,
}


def condition_signs(node: Node, is_stack_up: bool) -> Iterator[Sign]:
    """Yield a sign for each bad condition. `is_stack_up` says that the driver and the device plugin work."""
    for condition in node.conditions:
        row = row_for(condition)
        if row and (is_stack_up or not row.needs_driver) and (sign := _sign(row, condition)):
            yield sign


def row_for(condition: Condition) -> Row | None:
    """Return the row that applies to the condition, or None if the condition reports no trouble with a GPU."""
    return next((row for row in ROWS if _matches(row, condition)), None)


def _matches(row: Row, condition: Condition) -> bool:
    is_bad = condition.status == row.bad_status and condition.reason.startswith(row.reason)
    return is_bad and re.fullmatch(row.types, condition.type) is not None


def _sign(row: Row, condition: Condition) -> Sign | None:
    said = ": ".join(filter(None, (condition.reason, condition.message)))
    codes = xids.mentioned_in(said) | (_bare_codes(condition) if row.lists_xids else set())
    named = [remedy for text, remedy in NAMED_ACTIONS.items() if text in condition.message]
    recommends_nothing = set(re.findall(r"Recommended Action=(\w+)", condition.message)) == {"NONE"}
    otherwise = Remedy.NONE if recommends_nothing else row.remedy
    remedy = heaviest(xids.remedy_for(codes, if_unclear=otherwise), *named)
    if remedy is Remedy.NONE and codes and row.lists_xids and not any(map(xids.is_unclear, codes)):
        return None
    remedy = otherwise if remedy is Remedy.NONE else heaviest(remedy, row.least)
    start = f"Its condition {condition.type} is {condition.status}"
    evidence = start + (f' ("{shortened(said, LONGEST_QUOTE)}")' if said else "")
    evidence += f", for {xids.describe(codes)}." if codes else "."
    return Sign(evidence, remedy, frozenset(codes), f"{start} for the same Xid.")


def _bare_codes(condition: Condition) -> set[int]:
    """Return the XIDs that are given as plain numbers: by NVSentinel in the message, and by GKE as JSON."""
    in_reason = re.findall(r"\b\d{1,3}\b", condition.reason) if condition.reason.startswith(("{", "[")) else []
    return set(map(int, (*in_reason, *re.findall(r"ErrorCode:(\d{1,3})\b", condition.message))))
