"""Reports the broken pods that no GPU depends on just now, such as an exporter or the operator itself.

They are findings and not diagnoses, so they never keep a node from being verified.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._common.outcome import Finding
from ..._kube.pods import Pod
from ..fleet import Fleet, GpuNode
from ..operands import Operand, operand_of
from . import causes
from .absences import trouble_of_deployment
from .causes import Cause, Diagnosis
from .pace import START_ALLOWANCE, VALIDATORS_PODS, seconds_without_progress
from .remedies import filled
from .source import DiagnosisSource
from .trouble import Trouble, find_trouble


def bystander_findings(
    fleet: Fleet, diagnoses: Mapping[str, Diagnosis | None], source: DiagnosisSource
) -> Iterator[Finding]:
    """Yield the findings about the operator's pod, and about the other pods on nodes whose GPUs work."""
    if not any(found and found.cause is causes.OPERATOR_DOWN for found in diagnoses.values()):
        yield from _of_operator(fleet, source)
    for name, found in diagnoses.items():
        if found is None:
            yield from _on_working_node(fleet.gpu_node(name), source)


def _of_operator(fleet: Fleet, source: DiagnosisSource) -> Iterator[Finding]:
    replicas = fleet.operator_pods
    if trouble := trouble_of_deployment(replicas, source, fleet.now):
        host = next((pod.node for pod in replicas if pod.node in fleet.nodes), None)
        found = _finding(causes.OPERATOR_DOWN, "operator", trouble.after("The operator is down."))
        remedy = found.remedy.replace("{namespace}", replicas[0].namespace)
        yield replace(found, remedy=filled(remedy, fleet.gpu_node(host)) if host else remedy)


def _on_working_node(node: GpuNode, source: DiagnosisSource) -> Iterator[Finding]:
    unready = (pod for pod in node.pods if not (pod.ready or pod.terminating or pod.finished))
    for pod in filter(_is_side_pod, unready):
        is_overdue = min(seconds_without_progress(node), node.now - pod.ready_changed) > START_ALLOWANCE
        if trouble := find_trouble(pod, source, node.now, is_overdue):
            found = _finding(causes.SIDE_POD_FAILING, node.name, trouble)
            yield replace(found, remedy=filled(found.remedy, node))


def _is_side_pod(pod: Pod) -> bool:
    is_optional = operand_of(pod.labels) in (Operand.OTHER, Operand.NFD_WORKER)
    return is_optional and pod.labels.get("app") not in VALIDATORS_PODS


def _finding(cause: Cause, subject: str, trouble: Trouble) -> Finding:
    return Finding(cause.id, cause.severity, subject, trouble.evidence, trouble.remedy_or(cause), trouble.fix)
