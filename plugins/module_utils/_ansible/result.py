"""Turning an outcome into a module's result."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .._common.documents import dump
from .._common.outcome import Change, Finding, Outcome, Severity, Status
from .._common.text import counted, listed, printable
from .finding_groups import group_findings, merge_group

# AWX drops an event over 700 KB. No module returns all of these lists.
BYTES_OF_LIST = {"nodes": 150_000, "findings": 150_000, "diff": 150_000, "gpu_nodes": 300_000, "batches": 100_000}
MOST_MESSAGES = 5
# The parts of a result that describe the cluster to a person. The others are data, such as values, and stay exact.
DESCRIPTIONS = ("changed_objects", "nodes", "findings", "gpu_nodes", "operator", "batches", "goals", "runs")


def build_result(outcome: Outcome, with_diff: bool) -> dict[str, Any]:
    """Return the module's result for an outcome, with long lists cut to the size that AWX accepts."""
    counts = Counter(result.status for result in outcome.nodes.values())
    result: dict[str, Any] = {
        "changed_objects": [change.subject for change in outcome.diff if not change.is_of_node],
        **outcome.returns,
        "changed": outcome.changed,
        "summary": {status.value: counts[status] for status in Status},
        "nodes": [node.as_entry(name) for name, node in outcome.worst_first() if node.status is not Status.OK],
        "findings": [
            _finding(finding) for finding in sorted(outcome.findings, key=lambda f: list(Severity).index(f.severity))
        ],
        **({"diff": [_diff(change) for change in _by_subject(outcome.diff)]} if with_diff else {}),
    }
    result.update({name: for_display(result[name]) for name in DESCRIPTIONS if name in result})
    if not outcome.may_be_cut:
        return {**result, "truncated": {}}
    if cut_to(list(result["findings"]), BYTES_OF_LIST["findings"]):
        result["findings"] = list(map(merge_group, group_findings(result["findings"])))
    cuts = {name: cut_to(result[name], size) for name, size in BYTES_OF_LIST.items() if name in result}
    return {**result, "truncated": {name: count for name, count in cuts.items() if count}}


def failure_of(outcome: Outcome) -> str | None:
    """Return the message with which the task fails, or None if the task succeeds."""
    errors = outcome.errors if outcome.errors_fail else []
    explained = {finding.subject for finding in errors}
    problems = [str(finding) for finding in errors]
    problems += [
        f"{name}: {node.reason.rstrip('.')}."
        for name, node in outcome.nodes.items()
        if node.status.fails and name not in explained
    ]
    rest = (
        f" And {len(problems) - MOST_MESSAGES} more; see nodes and findings." if len(problems) > MOST_MESSAGES else ""
    )
    return " ".join(problems[:MOST_MESSAGES]) + rest or None


def warnings_of(outcome: Outcome, truncated: dict[str, int]) -> list[str]:
    """Return the warnings for Ansible to print: findings, skipped nodes and lists that were cut."""
    if outcome.provisional:
        return []
    warnings = [str(finding) for finding in outcome.findings if finding.severity is Severity.WARNING][:MOST_MESSAGES]
    if skipped := [f"{name} ({node.reason})" for name, node in outcome.nodes.items() if node.status is Status.SKIPPED]:
        warnings.append(left_undone(skipped))
    warnings += [
        f"The last {count} entries of {name} were cut; select fewer nodes." for name, count in truncated.items()
    ]
    return list(map(printable, warnings))


def left_undone(nodes: Sequence[str]) -> str:
    return f"Work is left undone on {counted(len(nodes), 'node')}: {listed(nodes, 3)}."


def for_display(data: Any) -> Any:
    """Return a copy in which every text is printable. `fix_values` stay exact, because they get applied."""
    if isinstance(data, dict):
        return {key: value if key == "fix_values" else for_display(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(for_display, data))
    return printable(data) if isinstance(data, str) else data


def _finding(finding: Finding) -> dict[str, Any]:
    fields = {**asdict(finding), "severity": finding.severity.value}
    return {name: value for name, value in fields.items() if value is not None}


def _by_subject(changes: list[Change]) -> list[Change]:
    """Merge the changes to each object into one change, from its first state to its last."""
    merged: dict[str, Change] = {}
    for change in changes:
        first = merged.get(change.subject, change)
        merged[change.subject] = Change(
            change.subject, {**change.before, **first.before}, {**first.after, **change.after}
        )
    return list(merged.values())


def _diff(change: Change) -> dict[str, str]:
    """Return a change in Ansible's diff format. Line breaks are kept, since YAML indents those within a value."""
    sides = (dump(side) if side else "" for side in (change.before, change.after))
    before, after = ("\n".join(map(printable, side.split("\n"))) for side in sides)
    header = printable(change.subject)
    return {"before_header": header, "after_header": header, "before": before, "after": after}


def cut_to(items: list[Any], size: int) -> int:
    """Shorten the list in place to `size` bytes of JSON, and return how many entries were removed."""
    total = len(items)
    for index, item in enumerate(items):
        size -= len(json.dumps(item)) + 2
        if size < 0:
            del items[index:]
            break
    return total - len(items)
