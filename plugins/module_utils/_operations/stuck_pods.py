"""stuck_pod_breaker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_fleet, read_gpu_node
from .._common.errors import located
from .._common.outcome import OK, Change, Finding, NodeResult, Outcome, Severity, Status
from .._common.text import counted, listed
from .._common.times import parse_duration
from .._gpu.deadlocks import stuck_pods, why_not_forced
from .._gpu.fleet import Fleet, GpuNode
from .._kube.objects import Pod
from .._kube.resources import PODS
from .._rollout.drain import names
from .._rollout.others import paused_because
from .._rollout.state import SharedState, StateStore
from .targets import Targets


@dataclass(frozen=True)
class Limits:
    stuck_for: float
    max_deletions: int

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Limits:
        with located("stuck_for"):
            return cls(parse_duration(params["stuck_for"]), params["max_deletions"])


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, limits = Targets.parse(params), Limits.parse(params)
    fleet, state = read_fleet(context.client), StateStore(context.client).read()
    context.outcome.note(*targets.gaps(fleet.nodes))
    prediction, doomed = predict(context, fleet, state, targets.resolve(fleet.nodes), limits)
    if context.check_mode:
        context.outcome.absorb(prediction)
        return
    context.outcome.note(*prediction.findings)
    for name, result in prediction.nodes.items():
        context.outcome.add(name, _free(context, fleet, state, name, doomed[name]) if name in doomed else result)


def predict(
    context: Context, fleet: Fleet, state: SharedState, nodes: Iterable[str], limits: Limits
) -> tuple[Outcome, dict[str, list[Pod]]]:
    outcome, doomed, room, left = Outcome(), {}, limits.max_deletions, 0
    for node in map(fleet.gpu_node, nodes):
        stuck = stuck_pods(node, limits.stuck_for)
        if not stuck:
            outcome.add(node.name, OK)
        elif reason := _why_not(context, node, state, stuck):
            outcome.add(
                node.name, NodeResult(Status.SKIPPED, f"{listed(pod.name for pod in stuck)} is stuck, but {reason}")
            )
        elif len(stuck) > room:
            left += len(stuck)
            outcome.add(node.name, NodeResult(Status.SKIPPED, "it has a stuck pod, but max_deletions is used up"))
        else:
            room -= len(stuck)
            doomed[node.name] = stuck
            outcome.add(node.name, _freed(outcome, node.name, stuck))
    if left:
        message = (
            f"Beyond max_deletions, {counted(left, 'more pod')} stuck in Terminating: the cause is probably wider."
        )
        outcome.note(
            Finding("too-many-stuck", Severity.WARNING, "max_deletions", message, "Look at the container runtime.")
        )
    return outcome, doomed


def _why_not(context: Context, node: GpuNode, state: SharedState, stuck: list[Pod]) -> str | None:
    """A freed driver manager goes on to evict GPU pods and to lift the cordon."""
    if reason := paused_because(node.node, state) or next(filter(None, map(why_not_forced, stuck)), None):
        return reason
    if node.node.cordoned:
        return "the freed driver manager would lift the node's cordon; gpu_driver_rollout can free it"
    if users := context.evidence.occupants(context.evidence.pods_on(node.name)).gpu_users():
        return f"the freed driver manager would evict {names(users)}; gpu_driver_rollout can drain it first"
    return None


def _free(context: Context, fleet: Fleet, state: SharedState, name: str, pods: list[Pod]) -> NodeResult:
    node = read_gpu_node(context.client, name, fleet.operator)
    if reason := _why_not(context, node, state, pods) if node else "the node was deleted":
        return NodeResult(Status.SKIPPED, reason)
    for pod in pods:
        context.client.delete(PODS, pod, force=True)
        context.outcome.changed = True
        after = context.client.get(PODS, pod.name, pod.namespace)
        if after and after.uid == pod.uid:  # the server answers 200 even when a finalizer keeps the pod
            return NodeResult(
                Status.FAILED, why_not_forced(after) or f"{pod.name} is still there after a forced delete"
            )
    return _freed(context.outcome, name, pods)


def _freed(outcome: Outcome, name: str, pods: list[Pod]) -> NodeResult:
    outcome.diff.append(Change(f"node {name}", {"stuck pods": [pod.name for pod in pods]}, {"stuck pods": []}))
    return NodeResult(Status.CHANGED, f"stuck pod {listed(pod.name for pod in pods)} force-deleted")
