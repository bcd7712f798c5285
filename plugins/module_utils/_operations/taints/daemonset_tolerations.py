"""The logic of the module gpu_daemonset_tolerations: adds tolerations to DaemonSets outside the operator's values."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_outline
from ..._common.codes import Code
from ..._common.errors import InputError, located
from ..._common.outcome import OK, Change, Finding, NodeResult, Outcome, Severity, Status
from ..._common.text import did_you_mean
from ..._common.times import format_duration
from ..._config.parsers import time_limit
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._gpu.operands import is_essential, is_operator_owned
from ..._gpu.operator import HELM_RELEASE
from ..._gpu.placement.tolerations import fixing_values, lasting_taints, set_by_values
from ..._kube.api.client import EVERYTHING, Scope
from ..._kube.api.mirror import Changes, Mirror
from ..._kube.api.resources import DAEMONSETS, NODES, PODS
from ..._kube.objects import DaemonSet, Json, Node
from ..._kube.reconcilers import reconciler_of
from ..._kube.selectors import may_run_on
from ..._kube.taints import Taint, covering, is_tolerated
from .tolerated import Tolerated


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, outcome = Targets.parse(params), context.outcome
    tolerated = Tolerated.parse(params, targets)
    with located("wait_timeout"):
        timeout = time_limit(params["wait_timeout"])
    if not targets.declared("taints") and params["eksctl_config"] is None and not tolerated.adopts:
        raise InputError("give taints, pools with taints, eksctl_config or adopt_taints.")
    fleet = read_outline(context)
    names, taints = list(targets.resolve(fleet.nodes)), tolerated.taints(fleet)
    chosen = choose(fleet, params["daemonsets"])
    outcome.note(*targets.gaps(fleet.nodes), *tolerated.findings(fleet))
    if not chosen and params["daemonsets"] is None:
        remedy = "Name it in daemonsets. With the GPU Operator, use the role gpuops.fleet.taints."
        outcome.note(
            Finding(
                "no-daemonset-found", Severity.WARNING, "daemonsets", "No stand-alone device plugin runs here.", remedy
            )
        )
    prediction, lacking = predict(fleet, chosen, taints)
    outcome.returns["daemonsets"] = [{"name": ds.key, "changed": ds in lacking} for ds in chosen]
    outcome.nodes.update(dict.fromkeys(names, OK))
    if context.check_mode or prediction.errors:
        outcome.absorb(prediction.as_refused() if prediction.errors else prediction)
        return
    outcome.note(*prediction.findings)
    for daemonset in lacking:
        context.client.update(DAEMONSETS, daemonset, lambda live: _patch(live, taints))
        outcome.changed = True
        outcome.diff.append(_change(daemonset, taints))
    deadline = time.monotonic() + timeout
    for daemonset in chosen:  # also those that an earlier run patched, whose pods may never have started
        for name in _await_pods(context, _tolerating(daemonset, taints), names, deadline):
            reason = f"{daemonset.key} has no Ready pod there after {format_duration(timeout)}"
            outcome.add(name, NodeResult.of(Status.FAILED, Code.NOT_VERIFIED, reason))


def choose(fleet: Fleet, named: Sequence[str] | None) -> list[DaemonSet]:
    """Return the named DaemonSets, or by default the GPU stack's DaemonSets that the operator's values do not cover."""
    if named is None:
        return [ds for ds in fleet.daemonsets if is_essential(ds) and not _is_the_operators(ds, fleet)]
    chosen = []
    for name in named:
        matches = [ds for ds in fleet.daemonsets if name in (ds.key, ds.name)]
        if len(matches) != 1:
            hint = did_you_mean(name, [ds.key if "/" in name else ds.name for ds in fleet.daemonsets])
            raise InputError(f"daemonsets: {len(matches)} DaemonSets match {name!r}; write namespace/name.{hint}")
        chosen += matches
    return chosen


def predict(fleet: Fleet, chosen: Sequence[DaemonSet], taints: Sequence[Taint]) -> tuple[Outcome, list[DaemonSet]]:
    """Return the predicted outcome, and those of the chosen DaemonSets that lack tolerations."""
    outcome, lacking = Outcome(), []
    for daemonset in chosen:
        if _is_the_operators(daemonset, fleet):
            message = "The GPU Operator's values set its tolerations, so a patch would be lost."
            remedy = "Put fix_values into the values, as the role gpuops.fleet.taints does."
            outcome.note(
                Finding(
                    "operator-owned",
                    Severity.ERROR,
                    daemonset.key,
                    message,
                    remedy,
                    fixing_values([daemonset], taints, fleet.operator),
                )
            )
        elif _patch(daemonset, taints):
            outcome.note(*_other_owner(daemonset, taints))
            outcome.diff.append(_change(daemonset, taints))
            lacking.append(daemonset)
    outcome.changed = bool(lacking)
    return outcome, lacking


def assuming(fleet: Fleet, patched: Sequence[DaemonSet], taints: Sequence[Taint]) -> Fleet:
    """Return the fleet as it will be once these DaemonSets tolerate the taints."""
    return replace(fleet, daemonsets=[_tolerating(ds, taints) if ds in patched else ds for ds in fleet.daemonsets])


def _other_owner(daemonset: DaemonSet, taints: Sequence[Taint]) -> list[Finding]:
    marks, fix = {**daemonset.labels, **daemonset.annotations}, {"tolerations": covering(daemonset.tolerations, taints)}
    owner = daemonset.controller or reconciler_of(daemonset)
    if owner or marks.get("addonmanager.kubernetes.io/mode") == "Reconcile":
        message = f"It lacks tolerations, and {owner or 'the add-on manager'} would undo a patch."
        where = (
            "as spec.operand.workerTolerations of that object" if owner == "NodeFeatureDiscovery" else "at its source"
        )
        return [Finding("change-to-commit", Severity.ERROR, daemonset.key, message, f"Set fix_values {where}.", fix)]
    if HELM_RELEASE in marks:
        message = f"The next upgrade of the Helm release {marks[HELM_RELEASE]} may undo our patch, or conflict with it."
        return [
            Finding(
                "patch-may-not-last", Severity.WARNING, daemonset.key, message, "Add fix_values to its values.", fix
            )
        ]
    return []


def _tolerating(daemonset: DaemonSet, taints: Sequence[Taint]) -> DaemonSet:
    return daemonset.with_tolerations(covering(daemonset.tolerations, taints))


def _patch(daemonset: DaemonSet, taints: Sequence[Taint]) -> Json | None:
    wanted = covering(daemonset.tolerations, taints)
    return None if wanted == daemonset.tolerations else {"spec": {"template": {"spec": {"tolerations": wanted}}}}


def _change(daemonset: DaemonSet, taints: Sequence[Taint]) -> Change:
    before, after = ({"tolerations": side.tolerations} for side in (daemonset, _tolerating(daemonset, taints)))
    return Change(f"DaemonSet {daemonset.key}", before, after)


def _await_pods(context: Context, daemonset: DaemonSet, names: Iterable[str], deadline: float) -> list[str]:
    """Wait until the DaemonSet has a Ready pod on each tainted node, and return the nodes that still lack one."""
    changes = Changes()
    own = Scope(daemonset.namespace, ",".join(f"{key}={value}" for key, value in daemonset.pod_labels.items()))

    def should_run_on(node: Node) -> bool:
        taints = lasting_taints(node)
        admitted = all(is_tolerated(taint, daemonset.tolerations) for taint in taints)
        return bool(taints) and admitted and node.ready and may_run_on(daemonset.pod_spec, node)

    def lacking() -> list[str]:
        wanted = [node.name for name in names for node in nodes.group(name) if should_run_on(node)]
        return [name for name in wanted if not any(pod.ready for pod in pods.group(name))]

    with closing(Mirror(context.client, NODES, EVERYTHING, changes)) as nodes:  # noqa: SIM117 (Python 3.9)
        with closing(Mirror(context.client, PODS, own, changes, group_by=lambda pod: pod.node)) as pods:
            changes.until(lambda: not lacking(), deadline - time.monotonic())
            return lacking()


def _is_the_operators(daemonset: DaemonSet, fleet: Fleet) -> bool:
    """Return whether the operator or its Helm release would undo a patch of the DaemonSet."""
    return is_operator_owned(daemonset) or set_by_values(daemonset, fleet.operator)
