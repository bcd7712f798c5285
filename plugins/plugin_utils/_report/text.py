# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Renders the text summary at the end of a playbook: what changed, what is wrong, and what to do next."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence

from ...module_utils._ansible.finding_groups import count_of, group_findings, remedy_of, subjects_of
from ...module_utils._common.codes import Code
from ...module_utils._common.documents import dump
from ...module_utils._common.outcome import Severity, Status
from ...module_utils._common.text import counted, listed, pairs, printable, shortened
from ...module_utils._operations.values.plan import TO_COMMIT
from . import ticket
from .advice import advice
from .model import Report, View
from .results import Result
from .status import LISTED, status_sections
from .table import MOST_NAMES, MOST_ROWS, Row, cut, table, with_names
from .verdicts import WORKING

MOST_ALIKE, MOST_OF_CODE, LONGEST_LINE = 3, 8, 1500


def headline(report: Report) -> str:
    total = sum(report.summary.values())
    tally = ", ".join(f"{count} {status}" for status, count in report.summary.items() if count)
    if reserved := sum(node["code"] == Code.RESERVED for node in report.nodes):
        tally += f" ({reserved} reserved)"
    return f"{report.verdict}. {counted(total, 'node')}: {tally}." if total else f"{report.verdict}."


def lines(report: Report) -> list[str]:
    listed_above = LISTED if report.view is View.STATUS else ()
    findings = [finding for finding in report.findings if finding["id"] not in listed_above]
    notes = [finding for finding in findings if finding["severity"] == Severity.INFO]
    problems = [finding for finding in findings if finding["severity"] != Severity.INFO]
    unfinished = _unfinished_rows([node for node in report.nodes if node["status"] != Status.CHANGED])
    changed = [(names, why) for names, _, why in _node_rows(n for n in report.nodes if n["status"] == Status.CHANGED)]
    partial = ["Some nodes are counted but not named, and the counts may be low."] if report.is_partial else []
    sections = {
        "Nodes": table(_fleet_rows(report.fleet)) if report.fleet and report.view is View.NODES else [],
        **(status_sections(report.fleet) if report.fleet and report.view is View.STATUS else {}),
        "Would change" if report.check_mode else "Changed": table([*report.changes.items(), *changed]),
        "Not done": table(unfinished),
        "Order": table(ticket.batch_rows(report.batches)),
        "Jobs": table(ticket.job_rows(report.batches)),
        "Cost": ticket.cost(report.batches, report.estimate),
        "Problems": [*report.errors, *cut(list(_finding_lines(problems)))],
        "Notes": [*cut(list(_finding_lines(notes, with_remedy=True))), *partial],
        "Next": [*table(list(_remedies(problems))), *_to_commit(report), *report.next, *advice(report)],
    }
    body = [line for title, own in sections.items() if own for line in (title, *(f"  {each}" for each in own))]
    return [printable(line)[:LONGEST_LINE] for line in (headline(report), *body)]


def _node_rows(nodes: Iterable[Result]) -> list[Row]:
    return with_names((node["name"], node["status"], node["reason"]) for node in nodes)


def _unfinished_rows(nodes: Sequence[Result]) -> list[Row]:
    """Return the rows of the nodes that are not done, with a limit for each reason code.

    Reasons that name jobs differ from node to node, and a hundred of them would hide the one node that needs a person.
    """
    by_code: dict[tuple[str, str], dict[str, list[Result]]] = {}
    for node in nodes:
        by_code.setdefault((node["status"], node["code"]), {}).setdefault(node["reason"], []).append(node)
    most = max(min(MOST_OF_CODE, MOST_ROWS // max(len(by_code), 1)), 2)
    rows: list[Row] = []
    for (status, code), by_reason in by_code.items():
        groups = list(by_reason.values())
        shown = len(groups) if len(groups) <= most else most - 1
        rows += _node_rows(node for group in groups[:shown] for node in group)
        if rest := [node["name"] for group in groups[shown:] for node in group]:
            rows.append((listed(rest, MOST_NAMES), status, f"also {code}; the JSON report has each reason"))
    return rows


def _fleet_rows(fleet: Result) -> list[Row]:
    rows = with_names(
        (
            node["name"],
            node["health"] + (", cordoned" if node["cordoned"] else ""),
            node["product"] or "-",
            node["driver_version"] or "-",
            pairs(node["resources"]).replace("nvidia.com/", ""),
        )
        for node in sorted(fleet["gpu_nodes"], key=lambda node: (node["health"] in WORKING, not node["cordoned"]))
    )
    return [("NAME", "HEALTH", "GPU", "DRIVER", "OFFERS"), *rows] if rows else []


def _finding_lines(findings: Sequence[Result], with_remedy: bool = False) -> Iterator[str]:
    for group in group_findings(findings):
        shown = group if count_of(group) <= MOST_ALIKE else group[:1]
        for found in shown:
            remedy = f" {found['remedy']}" if with_remedy else ""
            yield f"{found['severity']} [{found['id']}] {found['subject']}: {found['message']}{remedy}"
        if (more := count_of(group) - len(shown)) > 0:
            yield f"  and {more} more like it, such as {', '.join(subjects_of(group)[1:][:MOST_NAMES])}"


def _remedies(findings: Sequence[Result]) -> Iterator[Row]:
    for group in group_findings(findings):
        first = group[0]
        shows_values = "fix_values" in first and first["id"] != TO_COMMIT
        values = f" fix_values: {json.dumps(first['fix_values'])}" if shows_values else ""
        yield first["id"], shortened(remedy_of(group), LONGEST_LINE) + values


def _to_commit(report: Report) -> Iterator[str]:
    for subject, change in report.to_commit.items():
        yield f"To commit for {subject}:"
        yield from cut([f"  {line}" for line in dump(change).splitlines()])
