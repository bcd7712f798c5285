"""Findings about what prevents new values from being applied to the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._cluster.reader import ClusterReader
from ..._common.outcome import Finding, Severity
from ..._common.times import format_duration
from ..._gpu.diagnosis import causes
from ..._gpu.fleet import Fleet
from ..._gpu.mig.layout import has_selected_layout
from ..._gpu.mig.manager import will_hang
from ..._gpu.values.chart.policy import CHART_ONLY, chart_path
from ..._kube.helm.chart import local_chart_version
from ..._kube.helm.tree import Path, lookup
from ..._kube.objects import Json
from ..._rollout.planning.drain import names
from .owner import Installation


def pending_release(installation: Installation, now: float) -> Finding | None:
    """Return an error if the release's latest revision is still pending, or else None."""
    latest = installation.latest
    if latest is None or not installation.is_pending:
        return None
    age = format_duration(now - latest.stored.created)
    message = f"Revision {latest.revision} has been {latest.status} for {age}: another Helm is at work, or died."
    remedy = "Wait for it, or add -e gpu_fleet_rollback_pending=true if it is dead."
    return Finding("release-pending", Severity.ERROR, latest.name, message, remedy)


def other_local_chart(chart_ref: str, expected: str | None) -> Iterator[Finding]:
    """Yield an error if a local chart has another version than expected.

    For a path, Helm ignores the version option.
    """
    found = local_chart_version(chart_ref)
    if found and expected and found.lstrip("v") != expected.lstrip("v"):
        message = f"The chart at {chart_ref} is {found}, not {expected}."
        remedy = f"Set gpu_fleet_chart_version: {found} to change to it, which restarts the drivers."
        yield Finding("chart-version-differs", Severity.ERROR, "chart_ref", message, remedy)


def field_conflicts(installation: Installation, paths: Sequence[Path]) -> Iterator[Finding]:
    for path in paths:
        message = (
            f"{installation.drift.editors[path]} set this in the {installation.drift.holder_of(path)}, "
            "so Helm would fail with a conflict."
        )
        remedy = "Declare the live value, or add -e gpu_fleet_force_conflicts=true to overwrite it."
        yield Finding("field-conflict", Severity.ERROR, chart_path(path), message, remedy)


def chart_only_keys(declared: Json) -> Iterator[Finding]:
    for path in (path for path in CHART_ONLY if lookup(declared, path) is not None):
        is_nfd = path.startswith(("nfd", "node-feature"))
        place = "the NFD operator's NodeFeatureDiscovery object" if is_nfd else "OLM's Subscription"
        message = "Only the chart reads this key, and this operator has no Helm release."
        yield Finding("chart-only-key", Severity.ERROR, path, message, f"Set it in {place}, or remove it.")


def disturbed_layouts(reader: ClusterReader, fleet: Fleet) -> Iterator[Finding]:
    """Yield an error for each busy node whose GPUs a restart of its MIG manager would repartition.

    When a MIG manager starts, it makes the GPUs match the node's label, one by one and without a drain.
    """
    workloads = reader.occupancy.workloads(fresh=True)
    for node in map(fleet.gpu_node, fleet.nodes):
        diagnosis = reader.diagnose(node) if node.resources and has_selected_layout(node) is False else None
        if diagnosis is None or diagnosis.cause is not causes.MIG_DRIFT or will_hang(node):
            continue
        users = reader.occupancy.occupants(workloads.on_one_node(node.name)).gpu_users()
        if users and not reader.mig_managers.log(node).is_hung:
            message = f"These values restart its MIG manager, which would change the GPUs under {names(users)}. "
            remedy = "First converge with gpu_fleet_mig_config set to a config that it knows, or drain it."
            yield Finding(
                "mig-restart-disturbs", Severity.ERROR, node.name, message + diagnosis.finding.message, remedy
            )
