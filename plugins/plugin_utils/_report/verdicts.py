# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Chooses the verdict that starts a report's headline. "Converged" and "Healthy" mean that nothing is left to do."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils._common.outcome import Severity
from ...module_utils._gpu.diagnosis import causes
from ...module_utils._gpu.health.verdict import OF_HARDWARE
from ...module_utils._operations.hardware.findings import QUARANTINED
from ...module_utils._operations.values.plan import TO_COMMIT
from .results import Result

CONVERGED, HEALTHY, DONE, NOTHING_TO_DO = "Converged", "Healthy", "Done", "Nothing to do"
ALL_IS_WELL = (CONVERGED, HEALTHY, DONE, NOTHING_TO_DO)
WOULD_CHANGE = "Would change"
NEEDS_ATTENTION = "Needs attention"
HAS_FAULT = "Some GPUs are faulty or missing"
LATER = "Work is left for a later run"
NOT_VERIFIED = "Not everything could be verified"
RESERVED = "Reserved nodes wait for a change"
ROLLING = "A rollout is under way"

# The ids of findings, by what they mean for a verdict.
IN_PROGRESS = "rollout-in-progress"
HOST_DRIVER = "host-driver-unverified"  # only the step that removed the driver can report this
FAULTS = (*(cause.id for cause in OF_HARDWARE), QUARANTINED)
DRIFT_FINDINGS = (TO_COMMIT, "policy-drift", "operator-lagging", "nvidiadriver-error", "driver-values-unused")
UNVERIFIED = (
    *(cause.id for cause in causes.UNVERIFIABLE),
    *("nvidiadrivers-unreadable", "operator-not-running", "admission-unproven", HOST_DRIVER),
)
WORKING = ("healthy", "no-gpu")  # the values of a node's `health` that name no finding

# A diagnosis without a fault is "Healthy" only if it has none of these findings. The first row that applies wins.
OF_DIAGNOSIS = {
    "A rollout was interrupted": ("rollout-interrupted",),
    ROLLING: (IN_PROGRESS,),
    RESERVED: ("node-reserved",),
    NOT_VERIFIED: UNVERIFIED,
    "Work is paused": ("paused",),
}
# A run that did not fail is "Converged" only if it has none of these findings as a warning or an error. Otherwise the
# first row that applies is its verdict.
OF_RUN = {
    "A change is left to commit": (TO_COMMIT,),
    "The cluster differs from what is declared": (
        *DRIFT_FINDINGS,
        "policy-fields-dropped",
        "release-pending",
        "pool-driver-unused",
        "pool-driver-undeclared",
    ),
    ROLLING: (IN_PROGRESS,),
    LATER: ("not-settled", "selection-undecided", "plan-stale"),
    NOT_VERIFIED: UNVERIFIED,
    "Some nodes need attention": tuple(causes.IDS),
}


def of_run(problems: set[str], has_skipped_nodes: bool) -> str:
    """Return the verdict on a run that did not fail. `problems` are the ids of the warnings and errors it leaves."""
    if not problems.isdisjoint(FAULTS):
        return HAS_FAULT
    return LATER if has_skipped_nodes else _first_match(OF_RUN, problems) or CONVERGED


def of_task(changed: bool, has_skipped_nodes: bool) -> str:
    """Return the verdict on a single task that did not fail."""
    if has_skipped_nodes:
        return LATER
    return DONE if changed else NOTHING_TO_DO


def of_diagnosis(info: Result) -> str:
    """Return the verdict on a result of gpu_fleet_info."""
    if any(finding["severity"] == Severity.ERROR for finding in info["findings"]):
        return NEEDS_ATTENTION
    health = {node["health"] for node in info["gpu_nodes"]}
    unfinished = _first_match(OF_DIAGNOSIS, health | {finding["id"] for finding in info["findings"]})
    if not health <= {*WORKING, *UNVERIFIED} and unfinished != ROLLING:  # a node in mid-rollout need not be ready
        return "Not all is ready"
    if unfinished:
        return unfinished
    if any(goal["pending"] for goal in info.get("goals", ())):
        return LATER
    return HEALTHY if health else "No GPU nodes are found"


def _first_match(table: Mapping[str, Collection[str]], ids: set[str]) -> str | None:
    return next((verdict for verdict, own in table.items() if not ids.isdisjoint(own)), None)
