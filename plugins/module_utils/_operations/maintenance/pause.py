"""gpu_fleet_pause: sets and lifts the pause of the cluster, or of chosen nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_nodes
from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Severity, Status
from ..._common.stored import NAMESPACE, PAUSED
from ..._config.targets import Selection, Targets
from ..._gpu.fleet import Fleet
from ..._kube.api.resources import NAMESPACES, NODES, Resource, T
from ..._rollout.stored.ledger import StateStore
from ..converge.fleet_info import pauses
from .reason import NO_REASON, given_reason


def run(context: Context, params: Mapping[str, Any]) -> None:
    selection, outcome = Selection.parse(params), context.outcome
    reason = (given_reason(params) or NO_REASON) if params["state"] == "paused" else None
    if selection.is_given:
        _set_on_nodes(context, selection, reason)
    elif change := _set_on_cluster(context, reason):
        outcome.changed = True
        outcome.diff.append(change)
    if reason is None and not context.check_mode:  # other pauses may still hold work up
        fleet = Fleet(read_nodes(context.client), 0)
        outcome.note(*pauses(fleet, StateStore(context.client).read_leniently(), fleet.nodes))


def _set_on_cluster(context: Context, reason: str | None) -> Change | None:
    client, subject = context.client, f"the cluster: {'paused' if reason else 'resumed'}"
    if (namespace := client.get(NAMESPACES, NAMESPACE)) is None and reason and not context.check_mode:
        client.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        namespace = client.get(NAMESPACES, NAMESPACE)
    if namespace is None:
        return Change(subject, {}, {"paused": reason}) if reason else None
    return _annotate(context, NAMESPACES, namespace, reason, subject)


def _set_on_nodes(context: Context, selection: Selection, reason: str | None) -> None:
    nodes, outcome = read_nodes(context.client), context.outcome
    selection.require_names(nodes)
    outcome.note(*(replace(gap, severity=Severity.ERROR) for gap in Targets(selection, {}).selection_gaps(nodes)))
    code, text = (Code.PAUSED, f"paused: {reason}") if reason else (Code.RESUMED, "resumed")
    for node in filter(selection.covers, nodes.values()):
        change = _annotate(context, NODES, node, reason, f"node {node.name}")
        outcome.add(node.name, NodeResult.of(Status.CHANGED, code, text) if change else OK)
        if change:
            outcome.diff.append(change)


def _annotate(context: Context, resource: Resource[T], target: T, reason: str | None, subject: str) -> Change | None:
    """Set or remove the annotation, and return the change. A pause with no reason leaves an earlier reason in place."""
    earlier = target.annotations.get(PAUSED)
    if earlier == reason or (earlier is not None and reason == NO_REASON):
        return None
    if not context.check_mode:
        context.client.update(resource, target, lambda _: {"metadata": {"annotations": {PAUSED: reason}}})
    return Change(subject, *({} if side is None else {"paused": side} for side in (earlier, reason)))
