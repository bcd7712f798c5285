"""Finds deploy labels that the driver or MIG manager paused and never restored. The operator does not repair them."""

from __future__ import annotations

from ..._common.stored import ROLLOUT
from ..fleet import GpuNode
from ..labels import DEPLOY, MIG_STATE
from ..mig.manager import PAUSED_BY_MANAGER, PAUSED_BY_US, ManagerLog, resuming
from ..operands import Operand

FOR_DRIVER = "paused-for-driver-upgrade"


def paused_labels(node: GpuNode) -> list[str]:
    return [key for key, value in node.labels.items() if key.startswith(DEPLOY) and "paused-for-" in value]


def abandoned_pauses(node: GpuNode, mig_manager: ManagerLog) -> dict[str, str]:
    """Return the paused deploy labels that no manager or rollout will restore, each with its value before the pause."""
    if not node.node.ready or _driver_manager_at_work(node):
        return {}
    is_manager_done = mig_manager.has_stopped or not node.pod(Operand.MIG_MANAGER)
    pauses = []
    if is_manager_done and node.labels.get(MIG_STATE) != "rebooting":
        pauses.append(PAUSED_BY_MANAGER)
    if ROLLOUT not in node.node.annotations:
        pauses.append(PAUSED_BY_US)
    for_driver = {key: node.labels[key] for key in paused_labels(node) if node.labels[key].endswith(FOR_DRIVER)}
    earlier = {key: value.removesuffix(FOR_DRIVER).removesuffix("_") or "true" for key, value in for_driver.items()}
    return {**earlier, **resuming(node.node, *pauses)}


def _driver_manager_at_work(node: GpuNode) -> bool:
    """Return whether the driver manager, which is the driver pod's init container, is running or about to run."""
    pod = node.pod(Operand.DRIVER)
    return any(c.is_init and not c.ready for c in pod.containers) if pod else node.expects(Operand.DRIVER)
