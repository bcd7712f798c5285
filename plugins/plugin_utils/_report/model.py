# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Builds one cluster's report from the results of a playbook's tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ...module_utils._common.codes import Code
from ...module_utils._common.outcome import Outcome, Severity, Status
from ...module_utils._common.text import listed
from ...module_utils._operations.values.plan import TO_COMMIT, VALUES_SUBJECT
from . import verdicts
from .results import Result, count_statuses, failure_in, node_outcome, without_repaired

DRIFTED = "The cluster differs from what is declared, and gpu_fleet_fail_on_drift is set."


class View(Enum):
    """How the summary shows a diagnosis: as the playbook diagnose does, or as the playbook status does."""

    NODES = "nodes"
    STATUS = "status"


@dataclass
class Report:
    """All that the summary, the artifact, the page and the metrics say about one cluster."""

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
    view: View | None = None  # None if the summary does not show `fleet`
    next: list[str] = field(default_factory=list)  # the playbook's own lines for the section Next
    is_of_run: bool = False  # of a converge or some of its steps, not of a single task or a diagnosis
    is_of_some_nodes: bool = False  # the playbook had `nodes` or a `selector`
    batches: list[Result] = field(default_factory=list)  # of a dry run, like the next two
    estimate: Result | None = None
    saved_plan: Result | None = None

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.errors.append(message)

    @property
    def all_findings(self) -> list[Result]:
        """Return the findings of the run and of the diagnosis after it. Where both have one, the diagnosis wins."""
        both = (*self.findings, *(self.fleet or {}).get("findings", ()))
        return _worst_first(list({(finding["id"], finding["subject"]): finding for finding in both}.values()))

    @property
    def to_commit(self) -> dict[str, Any]:
        """Return the values that the user has to commit, by the subject of their finding."""
        return {f["subject"]: f["fix_values"] for f in self.findings if f["id"] == TO_COMMIT and "fix_values" in f}

    @property
    def has_skipped_nodes(self) -> bool:
        return bool(self.summary.get(Status.SKIPPED))

    @property
    def has_drift(self) -> bool:
        """Return whether the cluster, as the run leaves it, differs from what is declared."""
        would_change = self.check_mode and bool(self.changes or self.summary.get(Status.CHANGED))
        is_left = any(self.summary.get(status) for status in (Status.SKIPPED, Status.BLOCKED, Status.FAILED))
        is_drifted = any(finding["id"] in verdicts.DRIFT_FINDINGS for finding in self.findings)
        return would_change or is_left or self.has_fault or is_drifted


def of_run(plan: Result, steps: Sequence[Result], check_mode: bool) -> Report:
    """Return the report of a run, from its last plan and the results of its steps.

    No new plan is made after an aborted step, so in that case `plan` is out of date and is ignored.
    """
    steps = [without_repaired(step, steps[position + 1 :]) for position, step in enumerate(steps)]
    aborted = bool(steps and steps[-1].get("aborted"))
    is_prediction = check_mode and not plan.get("refused")
    outcome = node_outcome(steps, None if aborted else plan, is_prediction)
    done = [plan] if is_prediction else steps
    report = _report(outcome, [*steps, *([] if aborted else [plan])], done, check_mode)
    for result in done:
        if VALUES_SUBJECT in result.get("changed_objects", ()):
            paths = result.get("changed_values") or result.get("impact", {}).get("changed", ())
            report.changes[VALUES_SUBJECT] = listed(paths, 8)
    problems = {finding["id"] for finding in plan.get("findings", ()) if finding["severity"] != Severity.INFO}
    problems |= {verdicts.HOST_DRIVER} & {finding["id"] for finding in report.findings}
    report.has_fault = not problems.isdisjoint(verdicts.FAULTS)
    report.verdict = report.verdict or verdicts.of_run(problems, report.has_skipped_nodes)
    report.is_of_run, report.saved_plan = True, plan.get("saved_plan")
    report.batches, report.estimate = plan.get("batches", []), plan.get("estimate")
    return report


def of_task(result: Result, check_mode: bool) -> Report:
    """Return the report of a single task's result."""
    report = _report(node_outcome([result], None, is_prediction=False), [result], [result], check_mode)
    report.verdict = report.verdict or verdicts.of_task(report.changed, report.has_skipped_nodes)
    return report


def of_diagnosis(info: Result, as_status: bool = False) -> Report:
    """Return the report of a result of gpu_fleet_info."""
    if "gpu_nodes" not in info:
        return of_task(info, check_mode=False)
    return Report(
        verdicts.of_diagnosis(info),
        summary=dict(Counter(node["health"] for node in info["gpu_nodes"]).most_common()),
        findings=_worst_first(info["findings"]),
        fleet=info,
        view=View.STATUS if as_status else View.NODES,
    )


def fail_on_drift(report: Report) -> None:
    """Fail the report if the cluster differs from what is declared."""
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
    if report.failure and report.verdict in verdicts.ALL_IS_WELL:
        report.verdict = verdicts.NEEDS_ATTENTION


def _report(outcome: Outcome, results: Sequence[Result], done: Sequence[Result], check_mode: bool) -> Report:
    """Return the report of `results`, with a verdict only if something failed or a dry run would change something.

    `done` are those of the results whose changes were made, or in a dry run would be made.
    """
    failures = list(filter(None, map(failure_in, results)))
    findings = {(f["id"], f["subject"]): f for result in results for f in result.get("findings", ())}
    report = Report(
        "",
        check_mode,
        summary=count_statuses(outcome, results, done),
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
        report.verdict = verdicts.WOULD_CHANGE
    return report


def _would_reserve(report: Report, done: Sequence[Result]) -> bool:
    """Return whether a reservation would be written or lifted, which changes a node that counts as skipped."""
    codes = {code for node in report.nodes for code in node["codes"]}
    return any(result.get("changed") for result in done) and bool(codes & {Code.RESERVED, Code.RESERVATION_LIFTED})


def _worst_first(findings: Sequence[Result]) -> list[Result]:
    return sorted(findings, key=lambda finding: list(Severity).index(Severity(finding["severity"])))
