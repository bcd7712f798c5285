"""The logic of the module gpu_node_taint: sets and removes the taints and the labels of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_outline
from ..._common.codes import Code
from ..._common.errors import InputError, located
from ..._common.outcome import OK, NodeResult, Outcome, Status
from ..._common.times import parse_duration
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._kube.api.client import CONCURRENCY
from ..._kube.api.resources import NODES
from ..._kube.objects import Json, Node
from ..._kube.taints import parse_taints
from . import admission
from .prediction import NodeChange, Planner, plan_declared, plan_unwanted, predict, record_change
from .taint_watch import changed_nodes


def run(context: Context, params: Mapping[str, Any]) -> None:
    planner: Planner = plan_declared
    if params["state"] == "absent":
        if params["taints"] is None or params["pools"] or params["taint_at_admission"]:
            raise InputError("state: absent needs taints, and takes neither pools nor taint_at_admission.")
        if params["labels"]:
            raise InputError("labels: state absent removes only taints; leave a label out and set prune to remove it.")
        with located("taints"):
            planner = partial(plan_unwanted, parse_taints(params["taints"], need_effect=False))
        params = {**params, "taints": []}
    targets = Targets.parse(params)
    with located("watch"):
        watch = parse_duration(params["watch"] or 0)
    is_declared = targets.declared("taints") or targets.declared("labels") or any(targets.declared("prune"))
    if not is_declared and params["taint_at_admission"] is None:
        raise InputError("taints: give some, here or in a pool.")
    fleet = read_outline(context)
    settings = targets.resolve(fleet.nodes)
    context.outcome.note(*targets.gaps(fleet.nodes))
    prediction = predict(context, fleet, settings, planner)
    policy, policy_plan = admission.predict(context.client, fleet, targets, params["taint_at_admission"])
    if context.check_mode or prediction.errors or policy.errors:
        prediction.absorb(policy)
        context.outcome.absorb(prediction.as_refused() if prediction.errors else prediction)
        return
    # The policy comes first, so that a node which registers meanwhile is tainted.
    policy_plan.execute(context.client, context.outcome)
    policy.drop({"not-known-yet"})
    context.outcome.absorb(policy)
    _carry_out(context, fleet, settings, planner, prediction)
    if watch:
        _watch_nodes(context, fleet, watch, targets, planner)


def _watch_nodes(context: Context, fleet: Fleet, seconds: float, targets: Targets, planner: Planner) -> None:
    """Keep tainting new and changed nodes for `seconds`, for the option `watch`.

    A node that is refused or fails does not block the others, and is tried again.
    """
    outcome = context.outcome

    def unfinished() -> set[str]:
        return {name for name, result in outcome.nodes.items() if result.status not in (Status.OK, Status.CHANGED)}

    for batch, gone in changed_nodes(context, fleet, seconds, unfinished):
        superseded = [
            name for name in (*batch.nodes, *gone) if outcome.nodes.get(name, OK).status is not Status.CHANGED
        ]
        earlier = {name: outcome.nodes.get(name, OK) for name in batch.nodes}
        for name in superseded:
            outcome.nodes.pop(name, None)
        settings = {}
        for name, node in batch.nodes.items():
            try:
                settings.update(targets.resolve({name: node}, are_all=False))
            except InputError as conflict:
                outcome.add(name, NodeResult.of(Status.BLOCKED, Code.TAINT_REFUSED, str(conflict).rstrip(".")))
        _carry_out(context, batch, settings, planner, predict(context, batch, settings, planner))
        for name, before in earlier.items():
            if (result := outcome.nodes.get(name, OK)) not in (before, OK):
                context.progress(f"{name}: {result.status.value}, {result.reason}")
    if not any(result.status.fails for result in outcome.nodes.values()):
        outcome.drop({finding.id for finding in outcome.errors})


def _carry_out(
    context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], planner: Planner, prediction: Outcome
) -> None:
    context.outcome.note(*prediction.findings)
    changing = {name for name, result in prediction.nodes.items() if result.status is Status.CHANGED}
    for name in prediction.nodes.keys() - changing:
        context.outcome.add(name, prediction.nodes[name])
    _write_all(context, [(fleet.nodes[name], settings[name]) for name in sorted(changing)], planner)


def _write_all(context: Context, nodes: list[tuple[Node, NodeSettings]], planner: Planner) -> None:
    def write(node: Node, settings: NodeSettings) -> tuple[Node, NodeChange] | None:
        sent = [(node, planner(node, settings))]

        def change(current: Node) -> Json | None:
            plan = planner(current, settings)
            # An empty plan may mean that our own write succeeded and its response was lost, so keep the earlier plan.
            sent.extend([(current, plan)] if plan.as_patch() else [])
            return plan.as_patch()

        return sent[-1] if context.client.update(NODES, node, change) else None

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        writes = {pool.submit(write, *pair): pair[0].name for pair in nodes}
        for future in as_completed(writes):
            if future.exception():
                pool.shutdown(cancel_futures=True)
                break
    for future, name in writes.items():
        if future.cancelled():
            context.outcome.add(name, NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, "the run ended before its turn"))
        elif error := future.exception():
            context.outcome.add(name, NodeResult.of(Status.FAILED, Code.API_ERROR, str(error)))
        elif written := future.result():
            record_change(context.outcome, *written)
        else:
            context.outcome.add(name, NodeResult.of(Status.SKIPPED, Code.NODE_DELETED, "the node was deleted"))
