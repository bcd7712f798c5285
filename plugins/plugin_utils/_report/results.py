# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the results of modules, and joins those of a run's steps into one result for each node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._common.codes import Code
from ...module_utils._common.outcome import OK, NodeResult, Outcome, Status

Result = Mapping[str, Any]


def failure_in(result: Result) -> str | None:
    """Return the result's failure message, or None.

    An unreachable host, such as a cluster's jump host, is reported by Ansible itself, in `msg`.
    """
    return result.get("failure") or (str(result.get("msg")) if result.get("unreachable") else None)


def without_repaired(step: Result, later: Sequence[Result]) -> Result:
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


def node_outcome(steps: Sequence[Result], plan: Result | None, is_prediction: bool) -> Outcome:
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


def count_statuses(outcome: Outcome, results: Sequence[Result], done: Sequence[Result]) -> dict[str, int]:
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
