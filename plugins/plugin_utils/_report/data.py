# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns a report into data: a size-limited form for an AWX job's artifact, and a complete form for the report files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ...module_utils._ansible.finding_groups import group_findings, merge_group
from ...module_utils._ansible.result import cut_to
from ...module_utils._common.stored import FORMAT
from .model import Report
from .results import failure_in
from .text import headline

ARTIFACT_BYTES = 500_000  # for all clusters together; AWX drops an event over 700 KB
ARTIFACT_SUBJECTS = 10


def artifact(report: Report, lines: Sequence[str], clusters: int) -> dict[str, Any]:
    """Return the report for a job's artifact, with its lists cut to this cluster's share of the size limit."""
    core = {"format": FORMAT, **_core(report)}
    lists: dict[str, list[Any]] = {
        "lines": list(lines),
        "findings": [merge_group(group, ARTIFACT_SUBJECTS) for group in group_findings(report.findings)],
    }
    room = (ARTIFACT_BYTES // clusters - len(json.dumps(core))) // len(lists)
    return {**core, **lists, "truncated": {name: count for name in lists if (count := cut_to(lists[name], room))}}


def whole(report: Report, time: str) -> dict[str, Any]:
    """Return the complete report."""
    fleet = report.fleet or {}
    return {
        **_core(report),
        "time": time,
        "errors": list(dict.fromkeys(filter(None, (*report.errors, failure_in(fleet))))),
        "changes": report.changes,
        "nodes": report.nodes,
        "findings": report.all_findings,
        "batches": report.batches,
        "estimate": report.estimate,
        "goals": fleet.get("goals", []),
        "runs": fleet.get("runs", []),
        "cluster_id": fleet.get("cluster_id"),
        "operator": fleet.get("operator"),
        "gpu_nodes": fleet.get("gpu_nodes", []),
    }


def _core(report: Report) -> dict[str, Any]:
    return {
        "verdict": report.verdict,
        "headline": headline(report),
        "check_mode": report.check_mode,
        "drift": report.has_drift,
        "summary": report.summary,
        "failure": report.failure,
        "to_commit": report.to_commit,
    }
