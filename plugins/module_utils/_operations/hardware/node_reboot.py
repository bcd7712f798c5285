"""gpu_node_reboot: rolls a reboot over chosen nodes, through the engine."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet
from ..._common.codes import Code
from ..._common.errors import InputError
from ..._common.outcome import OK, Change, Finding, NodeResult, Severity, Status
from ..._common.text import listed, pairs
from ..._common.times import format_timestamp
from ..._config.settings import NodeSettings
from ..._config.targets import Selection, Targets
from ..._gpu.drivers.versions import platform_of, time_to_working
from ..._gpu.fleet import Fleet
from ..._gpu.labels import MIG_CONFIG
from ..._kube.objects import Node
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.engine import roll
from ..._rollout.goals import REBOOT, Goal
from ..._rollout.model import Action, NodeView
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.progress import Progress, progress_of
from ..._rollout.stored.record import readable_record
from ..._rollout.work import ClaimedNode, Rollout, Work
from ..maintenance.reason import given_reason
from ..mig.work import MigWork

REBOOT_TIMEOUT = 1200  # a server with eight GPUs can take a quarter of an hour


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, reason = Targets.parse(params), given_reason(params)
    if not targets.selection.is_given:
        raise InputError("nodes or selector: give one, because a reboot never means every node.")
    if "pod" not in targets.declared("reboot_method"):
        raise InputError("reboot_method: set it to pod, which allows a privileged pod on each of the nodes.")
    deletions, outcome, store = DeletionAllowance.parse(params), context.outcome, StateStore(context.client)
    fleet = read_fleet(context)
    settings = targets.resolve(fleet.nodes)
    outcome.note(*targets.selection_gaps(fleet.nodes))
    goal = Goal(REBOOT, f"for {reason}" if reason else f"of {_described(targets.selection, params['selector'])}")
    progress = progress_of(goal, store.read().progress)
    outcome.note(*(_done_before(name, goal, at) for name, at in progress.verified.items() if name in settings))
    works = (
        RebootWork(goal, settings, fleet, progress),
        MigWork(_layouts_by_exec(settings, fleet), context.reader.mig_managers),
    )
    roll(context, Rollout(works, settings, params["started_at"] or fleet.now, deletions), fleet)
    is_complete = all(result.status in (Status.OK, Status.CHANGED) for result in outcome.nodes.values())
    if is_complete and settings and not reason and not context.check_mode:
        store.update_progress(lambda stored: [each for each in stored if each.goal != str(goal)])
    outcome.returns["force_deleted"] = deletions.used


class RebootWork(Work):
    """Reboots each node once for a goal.

    `fleet` and `progress` are those at the start of the run, because an overlapping run may complete the goal and
    remove its progress.
    """

    kind = REBOOT

    def __init__(self, goal: Goal, settings: Mapping[str, NodeSettings], fleet: Fleet, progress: Progress) -> None:
        self._goal, self._settings = goal, settings
        nodes = (fleet.nodes[name] for name in settings)
        self._boot_ids = {node.name: node.boot_id for node in nodes if not self._is_done(node, [progress])}

    def plan(self, node: NodeView) -> Action | NodeResult:
        record = node.record
        if self._boot_ids.get(node.name) != node.node.boot_id or self._is_done(node.node, node.state.progress):
            return OK
        if self._settings[node.name].rollout.reboot_method != "pod" or not node.node.boot_id:
            why = "its pool's reboot_method is none" if node.node.boot_id else "its kubelet reports no boot ID"
            return NodeResult.of(Status.BLOCKED, Code.REPAIR_UNAVAILABLE, f"not rebooted: {why}")
        if not node.node.ready and not (record and record.awaits_reboot(node.node)):
            return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, "no pod can reboot it while it is not Ready")
        return Action(
            replace(self._goal, cohort=platform_of(node.gpu)),
            Code.REBOOTED,
            "rebooted",
            Change(f"node {node.name}", {"boot ID": node.node.boot_id}, {"boot ID": "a new one"}),
            REBOOT_TIMEOUT + time_to_working(node.gpu),
            {"boot_id": node.node.boot_id},
            is_repair=node.gpu.has_gpu and not node.gpu.resources and not (record and record.holds),
            reboots=True,
        )

    def is_current(self, action: Action, node: NodeView) -> bool:
        """Return whether the node still has the same boot. A reboot that an interrupted run ordered may come late."""
        return node.node.boot_id == str(action.args["boot_id"])

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        claimed.reboot(self._settings[claimed.read().name].rollout.reboot_image, action.args["boot_id"])

    def _is_done(self, node: Node, stored: Sequence[Progress]) -> bool:
        """Return whether the node has been rebooted for the goal, or has joined since the first node was."""
        record, progress = readable_record(node), progress_of(self._goal, stored)
        if record and record.boot_id and self._goal.is_among(record.all_goals):
            return not record.awaits_reboot(node)
        return node.name in progress.verified or node.created > progress.first_verified


def _described(selection: Selection, selector: Any) -> str:
    """Return the selection as part of a goal's name. A digest tells long lists with the same first names apart."""
    if selection.names is None:
        return f"the nodes with {pairs(selector) if isinstance(selector, dict) else selector}"
    names = sorted(selection.names)
    return listed(names, 3) + (f" [{hashlib.sha256(str(names).encode()).hexdigest()[:8]}]" if len(names) > 3 else "")


def _layouts_by_exec(settings: Mapping[str, NodeSettings], fleet: Fleet) -> dict[str, NodeSettings]:
    """Return the nodes whose MIG layout we must restore after the boot, because their MIG manager hangs."""
    by_exec = (name for name, own in settings.items() if own.mig_method == "exec")
    return {name: replace(settings[name], mig_config=fleet.nodes[name].labels.get(MIG_CONFIG)) for name in by_exec}


def _done_before(name: str, goal: Goal, at: float) -> Finding:
    message = f"It is left alone, because it had {goal} at {format_timestamp(at)}."
    remedy = "Give another gpu_fleet_reason to reboot it again."
    return Finding("already-rebooted", Severity.INFO, name, message, remedy)
