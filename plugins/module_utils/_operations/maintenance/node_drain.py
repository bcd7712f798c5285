"""gpu_node_drain: holding nodes out of service. node_return.py brings them back."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet, read_nodes
from ..._common.codes import Code
from ..._common.errors import FleetError, InputError
from ..._common.outcome import OK, Change, NodeResult, Severity, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import counted, did_you_mean, listed, shortened
from ..._common.times import format_timestamp
from ..._config.rollout_options import RolloutOptions
from ..._config.targets import Targets
from ..._gpu.census import gpus_now
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import has_gpu
from ..._kube.client import CONCURRENCY
from ..._kube.objects import Json, Node
from ..._kube.resources import NODES
from ..._rollout.budget import Usage
from ..._rollout.claim import DELETED
from ..._rollout.decisions import holders_finding, record_change
from ..._rollout.drain import plan_drain
from ..._rollout.engine import roll
from ..._rollout.journal import Journal
from ..._rollout.ledger import StateStore
from ..._rollout.others import has_foreign_cordon
from ..._rollout.record import ANNOTATION, Phase, Record, patched, readable_record, record_of
from ..._rollout.work import Hands, Need
from . import node_return

NO_REASON = "no reason given"
LONGEST_REASON = 200


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, given = Targets.parse(params), shortened(params["reason"] or "", LONGEST_REASON)
    if not targets.selection.is_given:
        raise InputError("nodes or selector: give one, because this never means every node.")
    reason = given or NO_REASON
    if params["state"] == "drained":
        _drain(context, targets, reason, params["started_at"], params["at_once"])
    elif params["state"] == "cordoned":
        _cordon(context, targets, reason)
    else:
        node_return.run(context, targets, node_return.Request.parse(params, reason))
    if given or params["state"] == "uncordoned":
        _acknowledge(context, {name for name, node in context.outcome.nodes.items() if not node.status.fails})


class HoldWork:
    name = "drain"

    def __init__(self, reason: str, names: Collection[str], empty: Collection[str]) -> None:
        self._reason, self._empty = reason, empty
        # Failures are counted by goal, and one maintenance must not stop next week's on other nodes.
        self._goal = f"the hold on {listed(sorted(names), 3)}"

    def assess(self, node: GpuNode, diagnosis: Diagnosis | None) -> Need | NodeResult:
        record = readable_record(node.node)
        if record and record.phase is Phase.HELD and self._reason in record.holds and node.name in self._empty:
            return OK
        change = _holding(node.node, self._reason, "")[1]
        change = replace(change, after={**change.after, "drained": True})
        return Need(self._goal, f"drained and held: {self._reason}", change, timeout=0, hold=self._reason)

    def apply(self, hands: Hands) -> None:
        """The drain is all of it."""

    def missing(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        return None

    def conclude(self, hands: Hands, node: GpuNode) -> None:
        """The engine writes the hold."""


def _drain(context: Context, targets: Targets, reason: str, started: float | None, at_once: int) -> None:
    fleet, outcome = read_fleet(context.client), context.outcome
    rollouts = {name: own.rollout for name, own in targets.resolve(fleet.nodes).items()}
    outcome.note(*targets.selection_gaps(fleet.nodes))
    if refusal := _over_budget(context, fleet, rollouts, at_once):
        outcome.nodes.update(dict.fromkeys(rollouts, refusal))
        return
    occupants = context.reader.occupants_of_each(rollouts)
    plans = {name: plan_drain(occupants[name], options.drain) for name, options in rollouts.items()}
    outcome.note(*filter(None, (holders_finding(name, plan) for name, plan in plans.items())))
    work = HoldWork(reason, rollouts, empty={name for name, plan in plans.items() if plan.is_empty})
    roll(context, work, rollouts, fleet, started or fleet.now)
    for name, result in outcome.nodes.items():  # the next task may well be a reboot
        if result.status is Status.SKIPPED and DELETED not in result.reason:
            outcome.nodes[name] = NodeResult.of(Status.BLOCKED, Code.DRAIN_BLOCKED, f"not drained: {result.reason}")


def _over_budget(
    context: Context, fleet: Fleet, rollouts: Mapping[str, RolloutOptions], at_once: int
) -> NodeResult | None:
    """Held nodes stay out, so there has to be room for all of them at once. Nodes in other runs' hands come back."""
    usage = Usage.count(fleet.nodes, StateStore(context.client).read())
    usage.expect_back(usage.in_progress, fleet.nodes)
    for options in {options.max_unavailable: options for options in rollouts.values()}.values():
        room = options.max_unavailable.of(usage.total)
        if at_once > max(room, 1) and any(has_gpu(fleet.nodes[name]) for name in rollouts):
            return NodeResult.of(
                Status.BLOCKED,
                Code.MAX_UNAVAILABLE,
                f"{at_once} nodes at once are more than max_unavailable ({room}); lower serial, or raise that",
            )
        if refusal := usage.lack_of_room((fleet.nodes[name] for name in rollouts), options):
            advice = "select fewer, or raise max_unavailable"
            return NodeResult.of(
                Status.BLOCKED,
                Code.MAX_UNAVAILABLE,
                f"no room for {counted(len(rollouts), 'node')} ({refusal.reason}); {advice}",
            )
    return None


def _cordon(context: Context, targets: Targets, reason: str) -> None:
    """The emergency brake: it takes no lease and heeds no budget, and one node that fails does not stop the rest."""
    nodes, outcome = read_nodes(context.client), context.outcome
    chosen = [node for node in nodes.values() if targets.selection.covers(node)]
    outcome.note(*(replace(gap, severity=Severity.ERROR) for gap in targets.selection_gaps(nodes)))
    for name in (targets.selection.names or frozenset()) - nodes.keys():
        outcome.add(
            name,
            NodeResult.of(Status.FAILED, Code.NODE_NOT_FOUND, f"there is no node {name!r}.{did_you_mean(name, nodes)}"),
        )
    now, held = (
        format_timestamp(context.client.now()),
        NodeResult.of(Status.CHANGED, Code.HELD, f"cordoned and held: {reason}"),
    )
    changes: dict[str, Change] = {}

    def hold(node: Node) -> Json | None:
        patch, change = _holding(node, reason, now)
        if patched(node, patch) == node:
            return None
        changes[node.name] = change
        return None if context.check_mode else patch

    def cordon(node: Node) -> tuple[NodeResult, Node | None]:
        try:
            after = context.client.update(NODES, node, hold)
        except FleetError as error:
            return NodeResult.of(Status.FAILED, Code.API_ERROR, str(error)), None
        return (held if node.name in changes else OK) if after else NodeResult.of(
            Status.SKIPPED, Code.NODE_DELETED, DELETED
        ), after

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = list(pool.map(cordon, chosen))
    for node, (result, after) in zip(chosen, results):
        outcome.add(node.name, _without_hold(result, after) if after else result)
        outcome.diff += [changes[node.name]] if result == held else []
        if result == held and after and not context.check_mode:
            Journal(context).event(after, readable_record(after), held.reason)


def _without_hold(result: NodeResult, node: Node) -> NodeResult:
    """The result for a node on which a record that we cannot read left no place for the hold."""
    try:
        record_of(node)
    except UnreadableFormat as error:
        return NodeResult.of(
            result.status, Code.STATE_UNREADABLE, "cordoned, but the hold is not recorded", error.as_warning()
        )
    return result


def _holding(node: Node, reason: str, now: str) -> tuple[Json, Change]:
    """The patch that adds a hold. A record that we cannot read is left as it is, and the node only cordoned."""
    record = readable_record(node)
    first = Record(Phase.HELD, HoldWork.name, "a hold", "", now, has_foreign_cordon(node), gpus=gpus_now(node))
    after = None if record is None and ANNOTATION in node.annotations else (record or first).holding([reason])
    patch = after.as_patch() if after else {"metadata": {"annotations": {}}, "spec": {"unschedulable": True}}
    return patch, record_change(node, record, patched(node, patch), after)


def _acknowledge(context: Context, names: Collection[str]) -> None:
    """A person has seen to these nodes, so their failures no longer stop the rest."""
    store = StateStore(context.client)
    state = store.read_leniently()  # the nodes are cordoned or returned by now, and the task must not deny it
    context.outcome.note(*(error.as_warning() for error in state.unreadable))
    failures = [failure for failure in state.failures if failure.node in names]
    if failures and not context.check_mode:
        store.forget(lambda failure: failure.node in names)
    for failure in failures:
        context.outcome.add(
            failure.node,
            NodeResult.of(Status.CHANGED, Code.FAILURE_ACKNOWLEDGED, f"the failure of {failure.goal} is acknowledged"),
        )
