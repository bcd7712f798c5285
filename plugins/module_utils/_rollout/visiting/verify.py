"""The verifier. Every node that we changed, held or found failed passes it before it returns to service."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.driver_pod import failing_container
from ..._gpu.operands import Operand
from ..._kube.objects import Json
from ..model import Done, Fail, NodeView, Verdict, Wait
from ..scheduling.others import other_tool

RENEWALS = 2  # a kubelet that has just started may renew its lease once before it reports anything else
CONDITION_LAG = 60  # seconds after a boot in which a node condition may still show a fault from before
NO_HEARTBEAT = "its kubelet has yet to report"


@dataclass(frozen=True)
class Baseline:
    """What the node showed when we began to wait for it. Only what it shows later is evidence."""

    heartbeats: int = 0
    after_person: bool = False  # a person has worked on the node, and may have rebooted it
    crash: Json | None = None  # the driver's last crash, whose cause that person may just have mended
    boot_id: str = ""

    @classmethod
    def of(cls, node: NodeView, after_person: bool) -> Baseline:
        return cls(node.heartbeats or 0, after_person, _last_crash(node), node.node.boot_id)

    def updated(self, node: NodeView) -> Baseline:
        """Count heartbeats anew after a reboot, and while the node is down or another tool has it, which may be one."""
        is_away = not node.node.ready or other_tool(node, for_a_person=True) or node.node.boot_id != self.boot_id
        return replace(self, heartbeats=node.heartbeats or 0, boot_id=node.node.boot_id) if is_away else self


def verify(node: NodeView, checks: Iterable[Verdict], baseline: Baseline) -> Verdict:
    """Return whether the node may serve again.

    That takes no other tool at work, every action's check done, a clean diagnosis (which covers the resources that it
    should offer and the number of its GPUs), and a heartbeat that shows all this to be current.
    """
    diagnosis = node.diagnosis
    is_current = node.heartbeats is None or node.heartbeats - baseline.heartbeats >= RENEWALS
    if tool := other_tool(node, for_a_person=True):
        return Wait(tool)
    if baseline.after_person and not is_current:
        return Wait(NO_HEARTBEAT)
    if diagnosis and _is_final(node, baseline):
        return Fail(str(diagnosis), diagnosis.finding)
    if unfinished := next((check for check in checks if not isinstance(check, Done)), None):
        return unfinished
    if diagnosis:
        return Wait(str(diagnosis))
    return Done() if is_current else Wait(NO_HEARTBEAT)


def _is_final(node: NodeView, baseline: Baseline) -> bool:
    """Return whether waiting cannot cure what the diagnosis found."""
    if node.diagnosis is None:
        return False
    if not baseline.after_person:
        return node.diagnosis.outlook.is_permanent
    if node.diagnosis.cause is causes.GPU_FAULT:
        return bool(node.gpu.resources) and node.gpu.now > node.node.ready_changed + CONDITION_LAG
    crash = _last_crash(node)
    is_news = not crash or crash != baseline.crash
    return node.diagnosis.cause is causes.GPU_MISSING or (node.diagnosis.outlook.is_permanent and is_news)


def _last_crash(node: NodeView) -> Json:
    pod = node.gpu.pod(Operand.DRIVER)
    failing = failing_container(pod) if pod else None
    return failing.last_exit if failing else {}
