"""The checks of a diagnosis that concern MIG: what the MIG manager is doing, and whether the layout is in place."""

from __future__ import annotations

from ..._common.text import pairs
from ..._common.times import format_duration
from .. import labels
from ..fleet import GpuNode
from ..mig.layout import expected_resources, has_selected_layout, selected_definition
from ..mig.manager import PAUSED_BY_MANAGER, ManagerLog, resuming
from ..operands import Operand
from ..sharing.settings import has_old_settings
from ..supply.plugins import REPORT_ALLOWANCE
from . import causes
from .causes import Diagnosis
from .offers import leaves_gpus_out
from .pace import seconds_without_progress
from .source import DiagnosisSource
from .trouble import Trouble, find_trouble, first_failing

REBOOT_ALLOWANCE = 600  # seconds for a reboot that the MIG manager has ordered to begin
MIG_ALLOWANCE = 1200  # seconds for a MIG change, in which the manager waits five minutes for each of several operands


def check_mig_manager(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if the MIG manager is changing the layout, or has stopped before it was done."""
    log = source.manager_log(node)
    state, paused = node.labels.get(labels.MIG_STATE), resuming(node.node, PAUSED_BY_MANAGER)
    said = f' after "{log.error}"' if log.error else ""
    is_reboot_overdue = state == "rebooting" and log.has_stopped and log.silent_for > REBOOT_ALLOWANCE
    if is_reboot_overdue or (state == "failed" and log.needs_reboot):
        return causes.MIG_REBOOT_NEEDED.on(node, f"The MIG manager could not change the MIG mode{said}.")
    if state == "pending" and log.has_stopped and not paused and has_selected_layout(node):
        return None  # the layout is in place, and only the state label is stale
    if (state == "pending" or (paused and state != "rebooting")) and log.has_stopped:
        left = "its operands paused" if paused else "the state pending"
        return causes.MIG_STUCK.on(node, f"The MIG manager has stopped{said}, and left {left}.")
    return _changing_or_overdue(node, state, source) if state in ("pending", "rebooting") else None


def _changing_or_overdue(node: GpuNode, state: str, source: DiagnosisSource) -> Diagnosis:
    """Return that a MIG change is under way, or what holds it up.

    A change that has just begun can have old pods. So it is overdue only if the state label is old too or, where that
    label's age is unknown, if the manager has long been silent.
    """
    waited = 0.0
    if seconds_without_progress(node) > MIG_ALLOWANCE:
        since = source.labelled_at(node, labels.MIG_STATE)
        waited = node.now - since if since else source.manager_log(node).silent_for
    if waited <= MIG_ALLOWANCE:
        return causes.MIG_CHANGING.on(node, f"The MIG manager reports {state}.")
    pod = node.pod(Operand.MIG_MANAGER)
    trouble = find_trouble(pod, source, node.now, is_overdue=True) if pod and not pod.ready else None
    trouble = trouble or Trouble(f"{source.describe_running(pod)}." if pod else "It has no MIG manager pod.")
    return trouble.after(f"Its MIG state has been {state} for {format_duration(waited)}.").on(node, causes.MIG_OVERDUE)


def check_mig_layout(node: GpuNode, manager: ManagerLog) -> Diagnosis | None:
    """Return a diagnosis if the node's resources do not match its selected MIG config.

    This is checked before the operands, because a wrong layout can crash the device plugin and the validator.
    """
    plugin = node.pod(Operand.PLUGIN)
    if has_selected_layout(node) is not False or plugin is None:
        return None
    invalid = node.labels.get(labels.PRODUCT, "").endswith("-MIG-INVALID") and first_failing(plugin)
    reported = plugin.ready and node.now - plugin.ready_changed > REPORT_ALLOWANCE
    if not (invalid or reported or node.labels.get(labels.MIG_STATE) == "failed"):
        return None
    expected = expected_resources(node, selected_definition(node) or ())
    message = f"It offers {pairs(node.resources)}, but {node.labels[labels.MIG_CONFIG]} should give "
    message += f"{pairs(expected) if expected is not None else 'another layout'}."
    message += f' The MIG manager logged "{manager.error}".' if manager.error else ""
    if not invalid and node.resources and has_old_settings(node, plugin, expected or {}):
        return causes.PLUGIN_OUTDATED.on(node, f"{plugin.name} still has its earlier settings. {message}")
    all_exist = expected and all(node.node.capacity.get(name) == count for name, count in expected.items())
    if all_exist and not node.resources:
        return None  # as while the plugin registers again; a later check reports that it offers nothing
    if leaves_gpus_out(node) and node.labels.get(labels.MIG_STATE) != "failed":
        return None  # no GPU is sliced, so a later check reports how many are missing
    some_unhealthy = all_exist and node.resources.keys() <= (expected or {}).keys()
    cause = causes.DEVICE_UNHEALTHY if some_unhealthy and expected != node.resources else causes.MIG_DRIFT
    return cause.on(node, message)
