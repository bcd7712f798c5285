"""The few lines that end a playbook: what changed, what is wrong, and what to do next."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._common.documents import dump
from .._common.outcome import OK, NodeResult, Outcome, Status
from .._common.secrets import redact
from .._common.text import counted, listed, pairs, shortened
from .._operations.values_plan import TO_COMMIT, VALUES_SUBJECT

Result = Mapping[str, Any]
MOST_ROWS = 50


def summarise_run(plan: Result, steps: Sequence[Result], check_mode: bool) -> dict[str, Any]:
    """`plan` is the last one made. A step that was aborted is followed by no plan, so that one is out of date."""
    steps = [_without_mended(step, steps[position + 1 :]) for position, step in enumerate(steps)]
    aborted = bool(steps and steps[-1].get("aborted"))
    results = [*steps, *([] if aborted else [plan])]
    outcome = _node_outcome(steps, None if aborted else plan, is_prediction=check_mode and not plan.get("refused"))
    findings = {(f["id"], f["subject"]): f for result in results for f in result.get("findings", ())}
    failures = [result["failure"] for result in results if result.get("failure")]
    values = (
        plan.get("changed_values")
        if check_mode
        else next((s["impact"]["changed"] for s in steps if _upgraded(s)), None)
    )

    done = ([] if plan.get("refused") else [plan]) if check_mode else steps
    objects = [subject for result in done for subject in result.get("changed_objects", ())]
    lines = [_headline(outcome, plan, check_mode, failed=bool(failures), has_changes=bool(objects))]
    if values is not None:
        lines.append(f"GPU Operator: {listed(values, 8) or 'the release'}")
    lines += [
        f"{'Would change' if check_mode else 'Changed'}: {subject}" for subject in objects if subject != VALUES_SUBJECT
    ]
    lines += _node_lines(outcome)
    lines += _finding_lines(list(findings.values()))
    to_commit = {f["subject"]: f["fix_values"] for f in findings.values() if f["id"] == TO_COMMIT and "fix_values" in f}
    for subject, change in to_commit.items():
        lines += [
            f"To commit for {subject}:",
            *_cut([f"  {line}" for line in dump(json.loads(json.dumps(change))).splitlines()]),
        ]
    lines += [result["failure"] for result in results if result.get("aborted")]
    return {"lines": lines, "failure": failures[0] if failures else None, "to_commit": to_commit}


def summarise_task(result: Result, check_mode: bool) -> dict[str, Any]:
    """For a playbook of one task."""
    outcome, failure = _node_outcome([result], None, is_prediction=False), result.get("failure")
    verdicts = ("Would fail", "Would change") if check_mode else ("Failed", "Done")
    verdict = verdicts[0] if failure else verdicts[1] if result.get("changed") else "Nothing to do"
    lines = [_with_tally(verdict, outcome, result), *_node_lines(outcome), *_finding_lines(result.get("findings", ()))]
    return {"lines": lines + ([failure] if result.get("aborted") else []), "failure": failure}


def summarise_fleet(info: Result) -> list[str]:
    rows = [
        (
            node["name"],
            node["health"] + (", cordoned" if node["cordoned"] else ""),
            node["product"] or "-",
            node["driver_version"] or "-",
            pairs(node["resources"]),
        )
        for node in sorted(info["gpu_nodes"], key=lambda node: node["health"] == "healthy")
    ]
    return _table([("NODE", "HEALTH", "GPU", "DRIVER", "OFFERS"), *rows]) + _finding_lines(info["findings"])


def helm_failure(result: Result, values_in_base64: str) -> dict[str, Any]:
    """A step's result for a failed Helm task, whose own cannot be shown: Helm's errors quote the values."""
    said = redact(str(result.get("stderr") or result.get("msg")), json.loads(base64.b64decode(values_in_base64)))
    no_chart = re.search(r"repo \S+ not found|no repositor|path \S+ not found", said)
    hint = " Add NVIDIA's repository with `helm repo add`, or set gpu_fleet_chart_ref." if no_chart else ""
    return {"aborted": True, "failure": f"Helm failed: {shortened(said, 1000).rstrip('.')}.{hint}"}


def _without_mended(step: Result, later: Sequence[Result]) -> Result:
    """A recovery meets one fault behind another. Those that it went on to cure are no failure of the run."""
    last = {node["name"]: node["status"] for each in later for node in each.get("nodes", ())}
    failed = {node["name"] for node in step.get("nodes", ()) if Status(node["status"]).fails}
    mended = {name for name in failed if last.get(name) == Status.CHANGED}
    if not mended or step.get("aborted"):
        return step
    nodes = [node for node in step["nodes"] if node["name"] not in mended]
    findings = [finding for finding in step["findings"] if finding["subject"] not in mended]
    return {**step, "nodes": nodes, "findings": findings, "failure": None if mended == failed else step.get("failure")}


def _upgraded(step: Result) -> bool:
    return VALUES_SUBJECT in step.get("changed_objects", ()) and not step.get("failure")


def _node_outcome(steps: Sequence[Result], plan: Result | None, is_prediction: bool) -> Outcome:
    """The steps say what was done and what failed. The last plan says what is still open."""
    outcome = Outcome()
    still_open = {node["name"]: Status(node["status"]) for node in plan.get("nodes", ())} if plan else {}
    for node in (node for step in steps for node in step.get("nodes", ())):
        # A skip is dropped once a later step has resolved it, or the plan has a newer reason for it.
        if node["status"] != Status.SKIPPED or plan is None or still_open.get(node["name"]) is Status.CHANGED:
            outcome.add(node["name"], NodeResult(Status(node["status"]), node["reason"]))
    for node in plan.get("nodes", ()) if plan else ():
        name, status = node["name"], Status(node["status"])
        if status is Status.CHANGED and not is_prediction:
            outcome.add(name, NodeResult(Status.SKIPPED, f"not done: {node['reason']}"))
        elif not outcome.nodes.get(name, OK).status.fails:
            outcome.add(name, NodeResult(status, node["reason"]))
    return outcome


def _headline(outcome: Outcome, plan: Result, check_mode: bool, failed: bool, has_changes: bool) -> str:
    if failed:
        verdict = "Would fail" if check_mode else "Failed"
    elif check_mode and (has_changes or outcome.changed):
        verdict = "Would change"
    else:
        is_left = any(node.status is Status.SKIPPED for node in outcome.nodes.values())
        verdict = "Work is left for a later run" if is_left else "Converged"
    return _with_tally(verdict, outcome, plan)


def _with_tally(verdict: str, outcome: Outcome, result: Result) -> str:
    counts = {status: sum(node.status is status for node in outcome.nodes.values()) for status in Status}
    total = max(sum(result.get("summary", {}).values()), len(outcome.nodes))
    counts[Status.OK] += total - len(outcome.nodes)
    tally = ", ".join(f"{count} {status.value}" for status, count in counts.items() if count)
    return f"{verdict}. {counted(total, 'node')}: {tally}." if total else f"{verdict}."


def _node_lines(outcome: Outcome) -> list[str]:
    return _table([(name, node.status.value, node.reason) for name, node in outcome.worst_first()])


def _finding_lines(findings: Sequence[Result]) -> list[str]:
    def line(f: Result) -> str:
        values = f" fix_values: {json.dumps(f['fix_values'])}" if "fix_values" in f and f["id"] != TO_COMMIT else ""
        return f"{f['severity']} [{f['id']}] {f['subject']}: {f['message']} {f['remedy']}{values}"

    return list(_cut(list(map(line, findings))))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return list(_cut(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]))


def _cut(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:MOST_ROWS]
    if len(lines) > MOST_ROWS:
        yield f"and {len(lines) - MOST_ROWS} more"
