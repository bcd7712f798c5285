"""stuck_pod_breaker: force-deleting the stuck pods of idle nodes, and resuming operands that were left paused."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.live import LiveFleet
from ..._cluster.snapshot import read_fleet, read_gpu_node
from ..._common.codes import Code
from ..._common.errors import located
from ..._common.outcome import OK, Change, Finding, NodeResult, Outcome, Severity, Status
from ..._common.text import counted, listed
from ..._common.times import format_duration, parse_duration
from ..._config.approval import DEADLOCKS, stale
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.diagnosis.deadlocks import blocked_manager, overdue_by, stuck_pods, why_not_forced
from ..._gpu.diagnosis.pauses import abandoned_pauses, paused_labels
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.occupants import Occupants
from ..._gpu.operands import Operand
from ..._kube.api.resources import NODES, PODS
from ..._kube.objects import Json, Node
from ..._kube.pods import Pod
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.planning.drain import names
from ..._rollout.scheduling.others import locked_nodes, why_hands_off
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.state import SharedState
from ..._rollout.visiting.results import GONE, STOPPED, force_deleted


@dataclass(frozen=True)
class Limits:
    """The task's options that say what may be forced."""

    deletions: DeletionAllowance
    confirm_within: float
    remove_finalizers: bool
    force_driver_pods: bool
    force_user_pods: bool

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Limits:
        with located("confirm_within"):
            confirm_within = parse_duration(params["confirm_within"])
        consents = (params[name] for name in ("remove_finalizers", "force_driver_pods", "force_user_pods"))
        return cls(DeletionAllowance.parse(params), confirm_within, *consents)


@dataclass
class Repairs:
    """The planned writes, and the outcome that they would have."""

    outcome: Outcome = field(default_factory=Outcome)
    to_delete: dict[str, list[Pod]] = field(default_factory=dict)  # by node
    resumed: dict[str, dict[str, str]] = field(default_factory=dict)  # labels, by node


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, limits, outcome = Targets.parse(params), Limits.parse(params), context.outcome
    fleet = read_fleet(context)
    breaker = StuckPodDeleter(context, StateStore(context.client).read(), limits)
    outcome.note(*targets.gaps(fleet.nodes))
    outcome.returns["force_deleted"] = limits.deletions.used
    repairs = breaker.predict(fleet, targets.resolve(fleet.nodes))
    if context.check_mode:
        outcome.absorb(repairs.outcome)
        return
    outcome.note(*repairs.outcome.findings)
    for name, result in repairs.outcome.nodes.items():
        if context.abandoned() and result.has_changes:
            outcome.add(name, STOPPED)
        elif name in repairs.to_delete:
            breaker.free(fleet, name, repairs.to_delete[name])
        elif name in repairs.resumed:
            breaker.resume(fleet.nodes[name], repairs.resumed[name])
        else:
            outcome.add(name, result)
    breaker.confirm(fleet, [name for name in repairs.to_delete if outcome.nodes[name].status is Status.CHANGED])


class StuckPodDeleter:
    """Decides which stuck pods may be force-deleted and which paused operands resumed, and does both."""

    def __init__(self, context: Context, state: SharedState, limits: Limits) -> None:
        self._context, self._state, self._limits = context, state, limits

    def predict(self, fleet: Fleet, settings: Mapping[str, NodeSettings]) -> Repairs:
        """Return the repairs that the nodes need and may have. Nothing is written."""
        self._state = replace(self._state, locked=locked_nodes(fleet.daemonsets))
        repairs, forceable = Repairs(), {}
        for name, stuck in self._stuck_by_node(fleet, settings).items():
            node, approval = fleet.gpu_node(name), settings[name].rollout.approval
            if approval and (stuck or self._abandoned(node)) and not approval.has_kind(node.node, DEADLOCKS):
                repairs.outcome.add(name, stale("freeing its operands"))
            elif not stuck:
                self._predict_resumption(node, repairs)
            elif reason := self._why_not(node, stuck, fresh=False):
                hands_off = why_hands_off(node.node, self._state)
                code = hands_off.code if hands_off and hands_off.code else Code.POD_NOT_FORCED
                repairs.outcome.add(name, _left_stuck(stuck, code, reason))
            else:
                forceable[name] = stuck
        _predict_deletions(forceable, self._limits.deletions.left, repairs)
        return repairs

    def free(self, fleet: Fleet, name: str, pods: list[Pod]) -> None:
        """Force-delete the pods, if a fresh read of the node still allows that."""
        client, outcome = self._context.client, self._context.outcome
        node = read_gpu_node(client, name, fleet, fleet.operator)
        if reason := self._why_not(node, pods, fresh=True) if node else "the node was deleted":
            outcome.add(name, NodeResult.of(Status.SKIPPED, Code.POD_NOT_FORCED, reason))
            return
        for pod in pods:
            client.delete(PODS, pod, force=True)
            self._limits.deletions.used += 1
            outcome.changed, outcome.returns["force_deleted"] = True, self._limits.deletions.used
            if pod.finalizers:
                client.update(PODS, pod, lambda _: {"metadata": {"finalizers": None}})
            after = client.get(PODS, pod.name, pod.namespace)
            if after and after.uid == pod.uid:  # the server answers 200 even when a finalizer keeps the pod
                reason = why_not_forced(after) or f"{pod.name} is still there after a forced delete"
                outcome.add(name, NodeResult.of(Status.FAILED, Code.POD_NOT_FORCED, reason))
                return
        _report_freed(outcome, name, pods)

    def resume(self, node: Node, earlier: dict[str, str]) -> None:
        """Give paused labels their `earlier` values, unless someone has changed one of them meanwhile."""

        def restore(now: Node) -> Json | None:
            is_unchanged = all(now.labels.get(key) == node.labels[key] for key in earlier)
            return {"metadata": {"labels": earlier}} if is_unchanged else None

        outcome = self._context.outcome
        if (after := self._context.client.update(NODES, node, restore)) is None:
            outcome.add(node.name, GONE)
        elif earlier.items() <= after.labels.items():
            _report_resumed(outcome, node, earlier)
        else:
            text = "its paused labels were left alone, because someone else has just changed them"
            outcome.add(node.name, NodeResult.of(Status.SKIPPED, Code.OTHER_TOOL, text))

    def confirm(self, before: Fleet, freed: list[str]) -> None:
        """Wait until the managers that the `freed` nodes' stuck pods had blocked go on, and report whether they do."""
        blocked = {name: manager for name in freed if (manager := blocked_manager(before.gpu_node(name)))}
        if not blocked:
            return
        with LiveFleet(self._context.client, before) as live:

            def still_blocked() -> list[str]:
                return [
                    name for name in blocked if (node := live.gpu_node(name)) and blocked_manager(node) == blocked[name]
                ]

            live.wait(lambda: not still_blocked(), self._limits.confirm_within)
            waiting = still_blocked()
        outcome, patience = self._context.outcome, format_duration(self._limits.confirm_within)
        for name, manager in blocked.items():
            if name in waiting:
                message = f"After {patience}, {manager} has not gone on."
                remedy = "Run: ansible-playbook gpuops.fleet.diagnose"
                outcome.note(Finding("still-blocked", Severity.WARNING, name, message, remedy))
            text = f"{manager} has not moved on" if name in waiting else f"{manager} has moved on"
            outcome.add(name, NodeResult.of(Status.CHANGED, Code.PODS_FORCE_DELETED, text))

    def _stuck_by_node(self, fleet: Fleet, names: Collection[str]) -> dict[str, list[Pod]]:
        """Return each node's overdue operand pods, and with `force_user_pods` also its overdue GPU users."""
        stuck_for = self._limits.deletions.stuck_for
        stuck = {name: stuck_pods(fleet.gpu_node(name), stuck_for) for name in names}
        if self._limits.force_user_pods:
            ready = (name for name in names if fleet.nodes[name].ready)
            for name, occupants in self._context.reader.occupancy.occupants_of_each(ready).items():
                overdue = (pod for pod in _holding_gpus(occupants) if overdue_by(pod, fleet.now) >= stuck_for)
                stuck[name] = [*stuck[name], *overdue]
        return stuck

    def _why_not(self, node: GpuNode, stuck: list[Pod], fresh: bool) -> str | None:
        """Return why these pods must not be forced. A freed driver manager goes on to evict GPU pods and uncordon."""
        limits = self._limits
        refusals = (why_not_forced(pod, limits.force_driver_pods, limits.remove_finalizers) for pod in stuck)
        if hands_off := why_hands_off(node.node, self._state):
            return hands_off.reason
        if reason := next(filter(None, refusals), None):
            return reason
        if not node.node.ready:
            return "the node is not Ready"
        manager_will_wait = node.expects(Operand.DRIVER) and stuck_pods(node, limits.deletions.stuck_for)
        if not (blocked_manager(node) or manager_will_wait):
            return None  # freeing these pods sets no driver manager going
        if node.node.cordoned:
            return "the freed driver manager would lift the node's cordon; a driver rollout can free it"
        occupancy, stuck_uids = self._context.reader.occupancy, {pod.uid for pod in stuck}
        holding = _holding_gpus(occupancy.occupants(occupancy.workloads(fresh).on_one_node(node.name)))
        if users := [pod for pod in holding if pod.uid not in stuck_uids]:
            return f"the freed driver manager would evict {names(users)}; a driver rollout can drain it first"
        return None

    def _abandoned(self, node: GpuNode) -> dict[str, str]:
        """Return the earlier value of each label that a manager paused and will not restore."""
        return abandoned_pauses(node, self._context.reader.manager_log(node)) if paused_labels(node) else {}

    def _predict_resumption(self, node: GpuNode, repairs: Repairs) -> None:
        earlier = self._abandoned(node)
        if not earlier:
            repairs.outcome.add(node.name, OK)
        elif hands_off := why_hands_off(node.node, self._state):
            text = f"its operands were left paused, but {hands_off.reason}"
            repairs.outcome.add(node.name, NodeResult.of(Status.SKIPPED, hands_off.code or Code.PAUSED, text))
        else:
            repairs.resumed[node.name] = earlier
            _report_resumed(repairs.outcome, node.node, earlier)


def _predict_deletions(stuck: Mapping[str, list[Pod]], allowed: int, repairs: Repairs) -> None:
    """Add the deletion of the first `allowed` pods to the repairs, and report the others as left."""
    room, left = max(allowed, 0), 0
    for name, pods in stuck.items():
        to_delete, spared = pods[:room], pods[room:]
        room, left = room - len(to_delete), left + len(spared)
        if to_delete:
            repairs.to_delete[name] = to_delete
            _report_freed(repairs.outcome, name, to_delete)
        if spared:
            repairs.outcome.add(name, _left_stuck(spared, Code.MAX_DELETIONS, "max_deletions is used up"))
    if left:
        message = f"max_deletions leaves {counted(left, 'pod')} stuck in Terminating. So many point to a common cause."
        remedy = "Look at the container runtime."
        repairs.outcome.note(Finding("too-many-stuck", Severity.WARNING, "max_deletions", message, remedy))


def _holding_gpus(occupants: Occupants) -> list[Pod]:
    return [*occupants.gpu_users(), *occupants.monitors()]


def _left_stuck(pods: list[Pod], code: Code, reason: str) -> NodeResult:
    return NodeResult.of(Status.SKIPPED, code, f"{listed(pod.name for pod in pods)} is stuck, but {reason}")


def _report_freed(outcome: Outcome, name: str, pods: list[Pod]) -> None:
    outcome.diff.append(Change(f"node {name}", {"stuck pods": [pod.name for pod in pods]}, {"stuck pods": []}))
    outcome.add(name, force_deleted(pods))


def _report_resumed(outcome: Outcome, node: Node, earlier: dict[str, str]) -> None:
    outcome.diff.append(
        Change(f"node {node.name}", {"labels": {key: node.labels[key] for key in earlier}}, {"labels": earlier})
    )
    outcome.add(
        node.name,
        NodeResult.of(Status.CHANGED, Code.OPERANDS_RESUMED, f"{counted(len(earlier), 'paused label')} restored"),
    )
