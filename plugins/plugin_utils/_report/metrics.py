# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Writes a report as metrics in Prometheus' text format. The library is imported only when metrics are asked for."""

from __future__ import annotations

import fcntl
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...module_utils._common.errors import FleetError
from ...module_utils._common.outcome import Severity, Status
from ...module_utils._common.times import parse_timestamp
from ...module_utils._gpu.health.signs import State
from ...module_utils._operations.converge.status import STATES
from .model import Report
from .results import Result

PREFIX = "gpu_fleet_"
LAST_SUCCESS = "last_success_timestamp_seconds"
# These have the labels cluster, playbook and check_mode.
OF_RUN = {
    "last_run_timestamp_seconds": "When the playbook last ended.",
    LAST_SUCCESS: "When the playbook last ended without a failure, or 0.",
    "last_run_failed": "Whether the playbook's last run failed.",
    "last_run_nodes": "Nodes by their status in the playbook's last run.",
    "drift": "Whether the last run left the cluster different from what is declared.",
}
# These have the labels cluster and playbook, which is the last one that could diagnose the cluster.
OF_FLEET = {
    "findings": "Findings by severity.",
    "nodes": "Nodes by hardware verdict.",
    "gpus": "GPUs, by whether their node takes new pods.",
    "gpu_fault": "1 for each node whose hardware is faulty.",
    "node_reserved_timestamp_seconds": "When each reserved node was reserved.",
    "goal_nodes": "Nodes by their progress towards each goal.",
    "rollouts_stopped": "Goals that reach no further node, because too many failed.",
    "paused": "Whether the cluster or any node is paused.",
}


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def add_to_file(path: Path, report: Report, cluster: str, playbook: str, now: float) -> None:
    """Put this run's samples into the file, and keep those of other clusters and playbooks.

    The file is replaced in one step, under a lock on its folder, since each host reports from a process of its own.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            _write(path, updated(_read(path), report, cluster, playbook, now))
        finally:
            os.close(folder)
    except OSError as error:
        raise FleetError(f"The metrics cannot be written to {path} ({error.strerror}); give another path.") from None


def updated(earlier: list[Sample], report: Report, cluster: str, playbook: str, now: float) -> list[Sample]:
    """Return the file's next samples.

    A cluster that could not be diagnosed keeps its last known state. A run on some nodes changes only those nodes'
    samples of another playbook's state, so that pausing one node does not end the alerts of the others.
    """
    source = {"cluster": cluster, "playbook": playbook}
    run = {**source, "check_mode": str(report.check_mode).lower()}
    replaced, kept = _split(earlier, lambda sample: sample.name in OF_RUN and run.items() <= sample.labels.items())
    last_success = next((sample.value for sample in replaced if sample.name == LAST_SUCCESS), 0)
    own = [Sample(name, {**run, **labels}, value) for name, labels, value in _of_run(report, now, last_success)]
    if not report.fleet or "gpu_nodes" not in report.fleet:
        return kept + own
    state = [Sample(name, {**source, **labels}, value) for name, labels, value in _of_fleet(report.fleet)]
    old_state, kept = _split(kept, lambda sample: sample.name in OF_FLEET and sample.labels.get("cluster") == cluster)
    if report.is_of_some_nodes and any(sample.labels.get("playbook") != playbook for sample in old_state):
        seen = {node["name"] for node in report.fleet["gpu_nodes"]}
        kept += [sample for sample in old_state if sample.labels.get("node") not in seen]
        state = [sample for sample in state if sample.labels.get("node") in seen]
    return kept + own + state


def _split(samples: list[Sample], matches: Callable[[Sample], bool]) -> tuple[list[Sample], list[Sample]]:
    """Return the samples that match, and the others."""
    return [each for each in samples if matches(each)], [each for each in samples if not matches(each)]


def _of_run(report: Report, now: float, last_success: float) -> Iterator[Sample]:
    yield Sample("last_run_timestamp_seconds", {}, round(now))
    yield Sample(LAST_SUCCESS, {}, last_success if report.failure else round(now))
    yield Sample("last_run_failed", {}, bool(report.failure))
    if report.view is None:
        yield from (Sample("last_run_nodes", {"status": each.value}, report.summary.get(each, 0)) for each in Status)
    if report.is_of_run:
        yield Sample("drift", {}, report.has_drift)


def _of_fleet(fleet: Result) -> Iterator[Sample]:
    nodes, findings = fleet["gpu_nodes"], fleet["findings"]
    severities, verdicts = Counter(f["severity"] for f in findings), Counter(node["hardware"] for node in nodes)
    yield from (Sample("findings", {"severity": each.value}, severities[each.value]) for each in Severity)
    yield from (Sample("nodes", {"hardware": each.value}, verdicts[each.value]) for each in State)
    for is_open in (True, False):
        count = sum(node["gpus"] or 0 for node in nodes if (node["ready"] and not node["cordoned"]) == is_open)
        yield Sample("gpus", {"schedulable": str(is_open).lower()}, count)
    reserved = {finding["subject"] for finding in findings if finding["id"] == "node-reserved"}
    for node in nodes:
        if node["hardware"] == State.FAULTY.value:
            yield Sample("gpu_fault", {"node": node["name"]}, 1)
        if node["name"] in reserved:
            since = parse_timestamp(node["rollout"]["since"])
            yield Sample("node_reserved_timestamp_seconds", {"node": node["name"]}, since)
    for goal in fleet["goals"]:
        yield from (Sample("goal_nodes", {"goal": goal["goal"], "state": state}, goal[state]) for state in STATES)
    yield Sample("rollouts_stopped", {}, sum(goal["stopped"] for goal in fleet["goals"]))
    yield Sample("paused", {}, any(finding["id"] == "paused" for finding in findings))


def _read(path: Path) -> list[Sample]:
    from prometheus_client.parser import text_string_to_metric_families

    foreign = FleetError(f"{path} holds something other than the metrics of gpuops.fleet; give another path.")
    try:
        families = list(text_string_to_metric_families(path.read_text("utf-8"))) if path.exists() else []
    except ValueError:
        raise foreign from None
    if not all(family.name.startswith(PREFIX) for family in families):
        raise foreign
    return [Sample(s.name.removeprefix(PREFIX), s.labels, s.value) for family in families for s in family.samples]


def _write(path: Path, samples: list[Sample]) -> None:
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    registry = CollectorRegistry()
    for name, help_text in {**OF_RUN, **OF_FLEET}.items():
        if own := [sample for sample in samples if sample.name == name]:
            labels = list(own[-1].labels)
            gauge = Gauge(PREFIX + name, help_text, labels, registry=registry)
            for sample in own:
                gauge.labels(*(sample.labels.get(label, "") for label in labels)).set(sample.value)
    write_to_textfile(str(path), registry)
