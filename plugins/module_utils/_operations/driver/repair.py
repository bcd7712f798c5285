"""The repairs that leave a working driver alone: freeing stuck operand pods, and restarting the container toolkit."""

from __future__ import annotations

from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult
from ..._gpu.diagnosis import causes
from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.drivers.versions import platform_of, target_of, time_to_working
from ..._gpu.operands import Operand
from ..._rollout.goals import REPAIR, Goal
from ..._rollout.model import Action, NodeView
from ..._rollout.work import ClaimedNode
from ..operand_control import restart
from .base import DriverStackWork


class RepairWork(DriverStackWork):
    """Frees stuck operand pods and restarts a stale toolkit, on nodes whose driver pod is Ready.

    A repair has a goal of its own, so that it neither proves a driver nor counts against one.
    """

    kind = REPAIR

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        gpu, cause = node.gpu, node.diagnosis.cause if node.diagnosis else None
        if node.name not in self._settings:
            return None
        # A node that has failed gets a new driver only after a repair, so that driver cannot stand in for one.
        has_failed = node.record is not None and node.record.applied and not node.record.in_progress
        is_cured_by_driver = self._may_restart_working_driver(node.name) and has_outdated_pod(gpu) and not has_failed
        if not (target_of(gpu) and gpu.node.ready and gpu.has_ready_driver_pod) or is_cured_by_driver:
            return OK
        if cause is causes.TOOLKIT_STALE:
            return _action(node, "the container toolkit", Code.TOOLKIT_RESTARTED, "the container toolkit restarted")
        if cause is causes.STUCK_TERMINATING and (refusal := self._deletions.refusal(gpu)):
            return refusal
        if cause is causes.STUCK_TERMINATING and self._deletions.due(gpu):
            return _action(node, "stuck pods", Code.PODS_FORCE_DELETED, "its stuck pods force-deleted")
        return OK

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        """Restart the toolkit if it is still stale.

        The engine itself frees the stuck pods of any node that it changes.
        """
        node = claimed.read()
        if (diagnosis := self._reader.diagnose(node)) and diagnosis.cause is causes.TOOLKIT_STALE:
            restart(claimed, node, Operand.TOOLKIT, Operand.VALIDATOR)

    def is_reached(self, node: NodeView) -> bool:
        return node.diagnosis is None


def _action(node: NodeView, target: str, code: Code, summary: str) -> Action:
    change = Change(f"node {node.name}", {target: "broken"}, {target: "repaired"})
    goal = Goal(REPAIR, target, cohort=platform_of(node.gpu))
    return Action(goal, code, summary, change, time_to_working(node.gpu), is_repair=True)
