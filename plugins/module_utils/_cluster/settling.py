"""Waits for the cluster to finish reacting to a change, so that the next plan sees the result."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Callable

from .._common.outcome import Finding, Severity
from .._common.text import listed
from .._common.times import format_duration
from .._gpu.diagnosis.deadlocks import STUCK_FOR
from .._gpu.fleet import Fleet
from .._gpu.operands import Operand, operand_of
from .._gpu.values.propagation import (
    drivers_behind,
    has_ready_operator_pod,
    lag_findings,
    lagging,
    operator_lagging,
    refused_driver_objects,
)
from .._kube.api.resources import DAEMONSETS
from .._kube.objects import DaemonSet, Node
from .context import ANNOUNCE_EVERY, Context
from .live import LiveFleet
from .snapshot import find_policy, read_fleet, read_stack

PROPAGATION_TIME = 30  # seconds; a working operator updates its DaemonSets in a second or two


def settle(context: Context, watches: Callable[[Node], bool] | None, seconds: float) -> None:
    """Wait until the operator has updated its DaemonSets and the nodes that `watches` selects have finished starting.

    Broken nodes are not waited for, because a later step repairs them. If `watches` is None, only the DaemonSets'
    templates are waited for. After `seconds`, a finding says what was still pending.
    """
    policy = find_policy(context.client)
    if policy is None:
        return
    announced = context.client.now() - ANNOUNCE_EVERY + 5

    def is_settled() -> bool:
        nonlocal announced
        fleet = live.fleet()
        awaited = _awaited(context, fleet, watches)
        if awaited and fleet.now - announced > ANNOUNCE_EVERY:
            announced = fleet.now
            context.progress(f"waiting for {listed(awaited, 3)}")
        is_refused = any(refused_driver_objects(fleet.operator)) and not _was_just_written(fleet)
        return not awaited or is_refused or context.abandoned()

    with LiveFleet(context.client, read_stack(context, policy)) as live:
        if live.wait(is_settled, seconds, pause=0.2):
            return
        fleet = live.fleet()
    after = f"After {format_duration(seconds)}"
    if fleet.operator and (behind := _behind(fleet)):
        message = f"{after} the operator has not passed its settings on to {listed(behind)}."
        context.outcome.note(operator_lagging(fleet.operator, message))
    elif awaited := _awaited(context, fleet, watches):
        message = f"{after} we were still waiting for {listed(awaited)}."
        remedy = "Run again later, or wait longer with -e gpu_fleet_settle_timeout=30m."
        context.outcome.note(Finding("not-settled", Severity.WARNING, policy.name, message, remedy))


def read_after_propagation(context: Context, seconds: float = math.inf) -> Fleet:
    """Read the fleet. If the operator has yet to pass new driver settings on to its DaemonSets, wait briefly first.

    This polls, because a read-only identity may not watch the operator's objects.
    """
    fleet = read_fleet(context)
    deadline = time.monotonic() + min(seconds, PROPAGATION_TIME)
    while any(lag_findings(fleet)) and _was_just_written(fleet) and time.monotonic() < deadline:
        time.sleep(2)
        fleet = read_fleet(context)
    return fleet


def await_new_templates(
    context: Context, before: Sequence[DaemonSet], enough: Callable[[Iterable[bool]], bool] = all
) -> None:
    """Wait briefly until the operator has changed `all` or `any` of these DaemonSets.

    A changed template is the only sign that the operator has acted on a setting that `settle` does not compare, or on
    the removal of a setting.
    """

    def has_changed(old: DaemonSet) -> bool:
        now = context.client.get(DAEMONSETS, old.name, old.namespace)
        return now is None or (now.observed and _template(now) != _template(old))

    awaited = [daemonset for daemonset in before if daemonset.desired]
    deadline = time.monotonic() + PROPAGATION_TIME
    while awaited and not enough(map(has_changed, awaited)) and time.monotonic() < deadline and not context.abandoned():
        time.sleep(0.5)


def await_operand_restarts(context: Context, before: Fleet, operands: Collection[str]) -> None:
    """Wait briefly until a running operator begins to restart these operands after a change of its values.

    Until then the nodes look settled, so the next step would start and then find their pods restarting. One changed
    DaemonSet ends the wait, because `operands` is a prediction and may name too many. The driver is left out, because
    `settle` compares the driver's settings.
    """
    if before.operator and has_ready_operator_pod(before):
        restarting = [operand for operand in Operand if operand.value in operands and operand is not Operand.DRIVER]
        daemonsets = [each for each in before.operator.owned_daemonsets if operand_of(each.pod_labels) in restarting]
        await_new_templates(context, daemonsets, enough=any)


def _template(daemonset: DaemonSet) -> object:
    return daemonset.pod_spec, daemonset.pod_labels, daemonset.pod_annotations


def _was_just_written(fleet: Fleet) -> bool:
    operator = fleet.operator
    sources = [operator.policy, *(operator.drivers or ())] if operator else []
    return any(source and fleet.now - source.last_written < PROPAGATION_TIME for source in sources)


def _behind(fleet: Fleet) -> list[str]:
    return list(dict.fromkeys([*lagging(fleet.operator), *drivers_behind(fleet)])) if fleet.operator else []


def _awaited(context: Context, fleet: Fleet, watches: Callable[[Node], bool] | None) -> list[str]:
    """Return a description of each thing that `settle` is still waiting for."""
    if fleet.operator is None:
        return []
    if behind := _behind(fleet):
        return [f"the new template of {name}" for name in behind]
    if watches is None:
        return []
    names = [node.name for node in fleet.nodes.values() if watches(node)]
    diagnoses = {name: context.reader.diagnose(fleet.gpu_node(name)) for name in names}
    if starting := [f"{name} ({found})" for name, found in diagnoses.items() if found and found.is_transient]:
        return starting
    # A rolling update takes each node's GPUs away in turn, so wait for it, unless a broken pod blocks it for ever.
    held_up = {
        pod.labels.get("app")
        for name, pods in fleet.pods.items()
        for pod in pods
        if not pod.ready and (diagnoses.get(name) or fleet.now - (pod.deletion_deadline or pod.created) > STUCK_FOR)
    }
    rolling = [ds for ds in fleet.operator.owned_daemonsets if not ds.on_delete and ds.updated < ds.desired]
    return [f"{daemonset.name} to roll" for daemonset in rolling if daemonset.pod_labels.get("app") not in held_up]
