"""Chooses the nodes of a support bundle, so that a few of thousands show every kind of trouble."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from ..._common.outcome import Finding, Severity
from ..._common.stored import ROLLOUT
from ..._gpu.diagnosis.chain import diagnose
from ..._gpu.diagnosis.source import DiagnosisSource
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.health.like_nodes import LikeNodes
from ..._gpu.health.verdict import HardwareSource, judge

MOST_NODES = 50


def suspects(fleet: Fleet, names: Iterable[str]) -> dict[str, str]:
    """Return the kind of trouble of each node that shows any in the snapshot. This makes no request."""
    software, hardware = DiagnosisSource(), HardwareSource()
    hardware.like_nodes = LikeNodes(fleet.nodes.values())
    kinds = {name: _trouble(fleet.gpu_node(name), software, hardware) for name in names}
    return {name: kind for name, kind in kinds.items() if kind}


def _trouble(node: GpuNode, software: DiagnosisSource, hardware: HardwareSource) -> str | None:
    diagnosis = diagnose(node, software)
    if judge(node, diagnosis, hardware).signs:
        return "hardware"
    if diagnosis:
        return diagnosis.cause.id
    if any(not pod.ready and not pod.finished for pod in node.pods):
        return "pod"
    return "record" if ROLLOUT in node.node.annotations else None


def in_turns(kinds: Mapping[str, str]) -> list[str]:
    """Return the nodes so that the first of each kind of trouble comes before the second of any."""
    seen: Counter[str] = Counter()
    turns = {}
    for name, kind in kinds.items():
        seen[kind] += 1
        turns[name] = seen[kind]
    return sorted(turns, key=turns.__getitem__)


def with_findings(findings: Iterable[Finding], names: Iterable[str]) -> list[str]:
    """Return the nodes that have a finding, the gravest first."""
    wanted, kinds = set(names), dict[str, str]()
    for finding in sorted(findings, key=lambda each: (list(Severity).index(each.severity), each.subject)):
        if finding.subject in wanted:
            kinds.setdefault(finding.subject, finding.id)
    return in_turns(kinds)
