# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Builds one cluster's report from the results of a playbook's tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ...module_utils._common.codes import Code
from ...module_utils._common.outcome import OK, NodeResult, Outcome, Severity, Status
from ...module_utils._common.text import listed
from ...module_utils._gpu.diagnosis import causes
from ...module_utils._gpu.health.verdict import OF_HARDWARE
from ...module_utils._operations.hardware.findings import QUARANTINED
from ...module_utils._operations.values.plan import TO_COMMIT, VALUES_SUBJECT

Result = Mapping[str, Any]
DRIFT_FINDINGS = (TO_COMMIT, "policy-drift", "operator-lagging", "nvidiadriver-error", "driver-values-unused")
HOST_DRIVER = "host-driver-unverified"  # only the step that removed the driver can report this
UNVERIFIED = (
    *(cause.id for cause in causes.UNVERIFIABLE),
    *("nvidiadrivers-unreadable", "operator-not-running", "admission-unproven", HOST_DRIVER),
)
LATER, NOT_VERIFIED = "Work is left for a later run", "Not everything could be verified"
FAULTS = (*(cause.id for cause in OF_HARDWARE), QUARANTINED)
HAS_FAULT = "Some GPUs are faulty or missing"
UNDER_WAY = "Reserved nodes wait for a change"
ROLLING, IN_PROGRESS = "A rollout is under way", "rollout-in-progress"
DRIFTED = "The cluster differs from what is declared, and gpu_fleet_fail_on_drift is set."
# A diagnosis without a fault is "Healthy" only if it has none of these findings. The first row that applies wins.
DIAGNOSIS_VERDICTS = {
    "A rollout was interrupted": ("rollout-interrupted",),
    ROLLING: (IN_PROGRESS,),
    UNDER_WAY: ("node-reserved",),
    NOT_VERIFIED: UNVERIFIED,
    "Work is paused": ("paused",),
}
# A run that did not fail is "Converged" only if it has none of these findings as a warning or an error. Otherwise the
# first row that applies is its verdict.
VERDICTS = {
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
WORKING = ("healthy", "no-gpu")


class View(Enum):
    NODES = "nodes"
    STATUS = "status"


@dataclass
class Report:
    verdict: str
    check_mode: bool = False
    summary: dict[str, int] = field(default_factory=dict)  # node counts by status; in a diagnosis, by health
    changes: dict[str, str] = field(default_factory=dict)  # the changed objects other than nodes, each with any detail
    nodes: list[Result] = field(default_factory=list)
    findings: list[Result] = field(default_factory=list)
    failure: str | None = None
    errors: list[str] = field(default_factory=list)  # the errors that no node or finding explains
    is_partial: bool = False  # the results named only some of the nodes
    fleet: Result | None = None  # from gpu_fleet_info
    has_fault: bool = False  # the run leaves a GPU that is faulty or missing
    changed: bool = False  # as Ansible means it
    view: View | None = None  # how the summary shows `fleet`, if it does
    next: list[str] = field(default_factory=list)  # what the playbook itself has to say
    is_of_run: bool = False
    is_of_some_nodes: bool = False  # the playbook had `nodes` or a `selector`
    batches: list[Result] = field(default_factory=list)  # of a dry run, like the next two
    estimate: Result | None = None
    saved_plan: Result | None = None

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.errors.append(message)

    @property
    def all_findings(self) -> list[Result]:
        """Return the findings of the run and of the diagnosis after it, whose own are newer and take their place."""
        both = (*self.findings, *(self.fleet or {}).get("findings", ()))
        return _worst_first(list({(finding["id"], finding["subject"]): finding for finding in both}.values()))

    @property
    def to_commit(self) -> dict[str, Any]:
        """Return the values that the user has to commit, by the subject of their finding."""
        return {f["subject"]: f["fix_values"] for f in self.findings if f["id"] == TO_COMMIT and "fix_values" in f}

    @property
    def has_drift(self) -> bool:
        """Return whether the cluster, as the run leaves it, differs from what is declared."""
        would_change = self.check_mode and bool(self.changes or self.summary.get(Status.CHANGED))
        is_left = any(self.summary.get(status) for status in (Status.SKIPPED, Status.BLOCKED, Status.FAILED))
        return would_change or is_left or self.has_fault or any(f["id"] in DRIFT_FINDINGS for f in self.findings)


def of_run(plan: Result, steps: Sequence[Result], check_mode: bool) -> Report:
    """Return the report of a run, from its last plan and the results of its steps.

    No new plan is made after an aborted step, so in that case `plan` is out of date and is ignored.
    """
    steps = [_without_repaired(step, steps[position + 1 :]) for position, step in enumerate(steps)]
    aborted = bool(steps and steps[-1].get("aborted"))
    is_prediction = check_mode and not plan.get("refused")
    outcome = _node_outcome(steps, None if aborted else plan, is_prediction)
    done = [plan] if is_prediction else steps
    report = _report(outcome, [*steps, *([] if aborted else [plan])], done, check_mode)
    for result in done:
        if VALUES_SUBJECT in result.get("changed_objects", ()):
            paths = result.get("changed_values") or result.get("impact", {}).get("changed", ())
            report.changes[VALUES_SUBJECT] = listed(paths, 8)
    standing = {finding["id"] for finding in plan.get("findings", ()) if finding["severity"] != Severity.INFO}
    report.has_fault = not standing.isdisjoint(FAULTS)
    if not report.verdict:
        standing |= {HOST_DRIVER} & {finding["id"] for finding in report.findings}
        left = next((verdict for verdict, ids in VERDICTS.items() if standing.intersection(ids)), "Converged")
        left = LATER if report.summary[Status.SKIPPED] else left
        report.verdict = HAS_FAULT if report.has_fault else left
    report.is_of_run, report.saved_plan = True, plan.get("saved_plan")
    report.batches, report.estimate = plan.get("batches", []), plan.get("estimate")
    return report


def of_task(result: Result, check_mode: bool) -> Report:
    """Return the report of a single task's result."""
    report = _report(_node_outcome([result], None, is_prediction=False), [result], [result], check_mode)
    done = "Done" if result.get("changed") else "Nothing to do"
    report.verdict = report.verdict or (LATER if report.summary[Status.SKIPPED] else done)
    return report


def of_diagnosis(info: Result, as_status: bool = False) -> Report:
    """Return the report of a result of gpu_fleet_info."""
    if "gpu_nodes" not in info:
        return of_task(info, check_mode=False)
    health = Counter(node["health"] for node in info["gpu_nodes"])
    findings = _worst_first(info["findings"])
    has_errors = any(finding["severity"] == Severity.ERROR for finding in findings)
    has_no_fault = health.keys() <= {*WORKING, *UNVERIFIED}
    ids = {*health, *(finding["id"] for finding in findings)}
    left = next((verdict for verdict, own in DIAGNOSIS_VERDICTS.items() if not ids.isdisjoint(own)), None)
    if has_errors:
        verdict = "Needs attention"
    elif not has_no_fault and left != ROLLING:  # a node in mid-rollout is not ready, and need not be
        verdict = "Not all is ready"
    else:
        verdict = left or (LATER if any(goal["pending"] for goal in info.get("goals", ())) else "Healthy")
    verdict = "No GPU nodes are found" if verdict == "Healthy" and not health else verdict
    view = View.STATUS if as_status else View.NODES
    return Report(verdict, summary=dict(health.most_common()), findings=findings, fleet=info, view=view)


def fail_on_drift(report: Report) -> None:
    if report.has_drift and not report.failure:
        report.fail(DRIFTED)


def fail_on(report: Report, least: str) -> None:
    """Fail the report if the run or the diagnosis has a finding of this severity or worse, or the diagnosis failed."""
    if least == "never" or report.failure:
        return
    if failure := failure_in(report.fleet or {}):
        report.fail(f"gpu_fleet_fail_on is {least}, and the fleet could not be diagnosed: {failure}")
    elif ids := {f["id"]: None for f in report.all_findings if f["severity"] in (Severity.ERROR, least)}:
        report.findings = report.all_findings
        report.fail(f"The play fails, because gpu_fleet_fail_on is {least}: {listed(ids)}.")
    if report.failure and report.verdict in ("Converged", "Healthy", "Done", "Nothing to do"):
        report.verdict = "Needs attention"


def failure_in(result: Result) -> str | None:
    """Return the result's failure message, or None.

    An unreachable host, such as a cluster's jump host, is reported by Ansible itself, in `msg`.
    """
    return result.get("failure") or (str(result.get("msg")) if result.get("unreachable") else None)


def _report(outcome: Outcome, results: Sequence[Result], done: Sequence[Result], check_mode: bool) -> Report:
    failures = list(filter(None, map(failure_in, results)))
    findings = {(f["id"], f["subject"]): f for result in results for f in result.get("findings", ())}
    report = Report(
        "",
        check_mode,
        summary=_tally(outcome, results, done),
        changes={subject: "" for result in done for subject in result.get("changed_objects", ())},
        nodes=[result.as_entry(name) for name, result in outcome.worst_first()],
        findings=_worst_first(list(findings.values())),
        failure=failures[0] if failures else None,
        errors=[text for result in results if result.get("aborted", True) and (text := failure_in(result))],
        changed=any(result.get("changed") for result in done),
        is_partial=any(result.get("truncated", {}).get("nodes") for result in results),
    )
    if failures:
        report.verdict = "Would fail" if check_mode else "Failed"
    elif check_mode and (report.changes or report.summary[Status.CHANGED] or _would_reserve(report, done)):
        report.verdict = "Would change"
    return report


def _would_reserve(report: Report, done: Sequence[Result]) -> bool:
    """Return whether a reservation would be written or lifted, which changes a node that counts as skipped."""
    codes = {code for node in report.nodes for code in node["codes"]}
    return any(result.get("changed") for result in done) and bool(codes & {Code.RESERVED, Code.RESERVATION_LIFTED})


def _tally(outcome: Outcome, results: Sequence[Result], done: Sequence[Result]) -> dict[str, int]:
    """Return the number of nodes in each status. Nodes that a truncated list omits are counted from its `summary`."""
    counts = Counter(node.status.value for node in outcome.nodes.values())
    for result in (result for result in results if result.get("truncated", {}).get("nodes")):
        own: Counter[str] = Counter(result["summary"])
        if not any(result is each for each in done):  # a plan's changes were not made
            own[Status.SKIPPED.value] += own.pop(Status.CHANGED.value, 0)
        counts |= own
    total = max((sum(result.get("summary", {}).values()) for result in results), default=0)
    counts[Status.OK.value] = 0
    counts[Status.OK.value] = max(total - sum(counts.values()), 0)
    return {status.value: counts[status.value] for status in Status}


def _worst_first(findings: Sequence[Result]) -> list[Result]:
    return sorted(findings, key=lambda finding: list(Severity).index(Severity(finding["severity"])))


def _without_repaired(step: Result, later: Sequence[Result]) -> Result:
    """Return the step's result without the failures of nodes that a later step repaired.

    A recovery may find one fault behind another. Faults that it went on to fix are not failures of the run.
    """
    last = {node["name"]: node["status"] for each in later for node in each.get("nodes", ())}
    failed = {node["name"] for node in step.get("nodes", ()) if Status(node["status"]).fails}
    repaired = {name for name in failed if last.get(name) == Status.CHANGED}
    if not repaired or step.get("aborted"):
        return step
    nodes = [node for node in step["nodes"] if node["name"] not in repaired]
    findings = [finding for finding in step["findings"] if finding["subject"] not in repaired]
    return {
        **step,
        "nodes": nodes,
        "findings": findings,
        "failure": None if repaired == failed else step.get("failure"),
    }


def _node_outcome(steps: Sequence[Result], plan: Result | None, is_prediction: bool) -> Outcome:
    """Return each node's final result, from what the steps did or failed to do and what the last plan leaves open."""
    outcome = Outcome()
    still_open = {node["name"]: Status(node["status"]) for node in plan.get("nodes", ())} if plan else {}
    for node in (node for step in steps for node in step.get("nodes", ())):
        # A skip is dropped once a later step has resolved it, or the plan has a newer reason for it.
        if node["status"] != Status.SKIPPED or plan is None or still_open.get(node["name"]) is Status.CHANGED:
            outcome.add(node["name"], NodeResult.from_entry(node))
        elif "done" in node:
            outcome.add(node["name"], NodeResult.from_entry(node["done"]))
    for node in plan.get("nodes", ()) if plan else ():
        name, status = node["name"], Status(node["status"])
        if status is Status.CHANGED and not is_prediction:
            outcome.add(name, NodeResult.of(Status.SKIPPED, Code.NOT_DONE, f"not done: {node['reason']}"))
        elif not outcome.nodes.get(name, OK).status.fails:
            outcome.add(name, NodeResult.from_entry(node))
    return outcome
