"""Finds why something has not arrived on a node: a DaemonSet's pod, or the labels from NFD or the operator."""

from __future__ import annotations

from collections.abc import Sequence

from ..._common.times import format_duration
from ..._kube.objects import DaemonSet
from ..._kube.pods import Pod
from ..._kube.selectors import may_run_on
from ..._kube.taints import is_tolerated
from .. import labels
from ..fleet import GpuNode
from ..operands import Operand, operand_of
from ..placement.tolerations import lasting_taints
from . import causes
from .causes import Cause, Diagnosis
from .pace import SETUP_ALLOWANCE, START_ALLOWANCE, seconds_without_progress
from .source import DiagnosisSource
from .trouble import Trouble, find_trouble, last_advance

LONGEST_CREATE_BACKOFF = 1200  # the most seconds that the DaemonSet controller waits before it retries
OPERATOR_SELECTOR = "app=gpu-operator"
NFD_MASTERS = ("app.kubernetes.io/name=node-feature-discovery,role=master", "app=nfd-master")


def refusal(daemonset: DaemonSet, source: DiagnosisSource, since: float) -> Trouble | None:
    """Return why the API server has refused the DaemonSet's pods, if it has done so after the time `since`."""
    event = source.event_matching(daemonset, "Error creating", "is forbidden")
    if event is None or event.last_seen < since:
        return None
    return Trouble.from_message(f"{daemonset.name} reports", event.message, daemonset.namespace)


def why_no_pod(node: GpuNode, daemonset: DaemonSet, source: DiagnosisSource, is_overdue: bool) -> Diagnosis | None:
    """Return why the DaemonSet has no pod on the node, if the scheduler or the API server has said so."""
    waiting = source.unscheduled(daemonset, node)
    if waiting and (trouble := find_trouble(waiting, source, node.now, is_overdue)):
        return trouble.on(node, causes.CANNOT_START)
    refused = None if waiting else refusal(daemonset, source, 0 if is_overdue else node.now - SETUP_ALLOWANCE)
    return refused.on(node, causes.POD_REFUSED) if refused else None


def diagnose_missing_pod(node: GpuNode, operand: Operand, transient: Cause, source: DiagnosisSource) -> Diagnosis:
    """Return why the node has no pod of this operand: `transient`, unless a reason shows or the pod is overdue."""
    waited, evidence = seconds_without_progress(node), f"It has no {operand.value} pod."
    if waited <= SETUP_ALLOWANCE or not node.operator:
        return transient.on(node, evidence)
    is_overdue = waited > START_ALLOWANCE
    own = next((each for each in node.operator.daemonsets_of(operand) if may_run_on(each.pod_spec, node.node)), None)
    found = why_no_pod(node, own, source, is_overdue) if own else check_operator(node, source, evidence, is_overdue)
    if found or not is_overdue:
        return found or transient.on(node, evidence)
    namespace = node.operator.namespace
    if own:
        remedy = f"See why: kubectl -n {namespace} describe daemonset {own.name}"
        return causes.OPERAND_NOT_READY.on(node, f"{evidence} {own.name} has not created one.", remedy=remedy)
    remedy = _how_to_read_operator(namespace)
    return causes.OPERAND_NOT_READY.on(node, f"{evidence} No DaemonSet for it selects the node.", remedy=remedy)


def check_operator(node: GpuNode, source: DiagnosisSource, awaited: str, is_overdue: bool) -> Diagnosis | None:
    """Return a diagnosis if the operator's own pod is why the node waits. The evidence begins with `awaited`."""
    if node.operator is None or (pods := source.pods_labelled(node.operator.namespace, OPERATOR_SELECTOR)) is None:
        return None
    if not pods and is_overdue:
        remedy = f"See why: kubectl -n {node.operator.namespace} describe deployment,replicaset"
        return causes.OPERATOR_DOWN.on(node, f"{awaited} The operator has no pod.", remedy=remedy)
    if trouble := trouble_of_deployment(pods, source, node.now):
        remedy = trouble.remedy_or(causes.OPERATOR_DOWN)
        return causes.OPERATOR_DOWN.on(node, f"{awaited} The operator is down. {trouble.evidence}", trouble.fix, remedy)
    return None


def trouble_of_deployment(replicas: Sequence[Pod], source: DiagnosisSource, now: float) -> Trouble | None:
    """Return what is wrong with the newest of a Deployment's pods, unless one of them is Ready."""
    if not replicas or any(pod.ready for pod in replicas):
        return None
    pod = max(replicas, key=lambda pod: (not pod.finished, pod.created))
    return find_trouble(pod, source, now, now - last_advance(pod) > START_ALLOWANCE)


def check_nfd_labels(node: GpuNode, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if node feature discovery should label the node and has not done so."""
    if labels.is_inspected(node.node) or not node.operator:
        return None
    awaited, worker = "Node feature discovery has not labelled it", _nfd_worker(node, source)
    pod = node.pod(Operand.NFD_WORKER)
    if worker and worker.namespace != node.operator.namespace:
        pod = source.pod_of(worker, node)
    waited = _waited(node, worker.created if worker else 0, pod.created if pod else 0)
    is_overdue = waited > START_ALLOWANCE
    if pod and not pod.ready and (trouble := find_trouble(pod, source, node.now, is_overdue)):
        return trouble.after(f"{awaited}.").on(node, causes.OPERAND_NOT_READY)
    if worker is None:
        return None
    if not pod and (found := why_no_pod(node, worker, source, is_overdue)):
        return found
    if waited > SETUP_ALLOWANCE:
        masters = [each for selector in NFD_MASTERS for each in source.pods_labelled(worker.namespace, selector) or ()]
        if trouble := trouble_of_deployment(masters, source, node.now):
            return trouble.after(f"{awaited}, because its master is down.").on(node, causes.LABELS_OVERDUE)
    if not is_overdue:
        return causes.LABELS_PENDING.on(node, f"{awaited} yet.")
    said = source.describe_running(pod) if pod else f"{worker.name} has no pod there"
    remedy = f"Read the logs of its worker and its master: kubectl -n {worker.namespace} logs daemonset/{worker.name}"
    return causes.LABELS_OVERDUE.on(node, f"{awaited} in {format_duration(waited)}; {said}.", remedy=remedy)


def diagnose_missing_deploy_labels(node: GpuNode, source: DiagnosisSource) -> Diagnosis:
    """Return the diagnosis of a node on which NFD has found a GPU, but which has no deploy label."""
    operator, awaited = node.operator, "The operator has not labelled it"
    namespace = operator.namespace if operator else ""
    ready = [pod for pod in source.pods_labelled(namespace, OPERATOR_SELECTOR) or () if pod.ready]
    waited = _waited(node, *(pod.created for pod in ready))
    is_overdue = waited > START_ALLOWANCE
    if found := check_operator(node, source, f"{awaited}.", is_overdue):
        return found
    if not is_overdue:
        return causes.LABELS_PENDING.on(node, f"{awaited} yet.")
    said = f"; {source.describe_running(ready[0])}" if ready else ""
    return causes.LABELS_OVERDUE.on(
        node, f"{awaited} in {format_duration(waited)}{said}.", remedy=_how_to_read_operator(namespace)
    )


def _nfd_worker(node: GpuNode, source: DiagnosisSource) -> DaemonSet | None:
    """Return the NFD worker DaemonSet that should run on the node, or None.

    An NFD that is installed apart from the operator is looked for only if the node has GPUs and offers none.
    """
    own = node.operator.daemonsets_of(Operand.NFD_WORKER) if node.operator else []
    everywhere = source.daemonsets() if node.has_gpu and not own and not node.resources else ()
    for worker in own or (each for each in everywhere if operand_of(each.pod_labels) is Operand.NFD_WORKER):
        tolerated = all(is_tolerated(taint, worker.tolerations) for taint in lasting_taints(node.node))
        if tolerated and may_run_on(worker.pod_spec, node.node):
            return worker
    return None


def _waited(node: GpuNode, *beginnings: float) -> float:
    """Return the seconds since the node's last progress, its readiness, the policy's creation and all `beginnings`."""
    policy = node.operator.policy if node.operator else None
    begun = max(node.node.ready_changed, policy.created if policy else 0, *beginnings)
    return min(seconds_without_progress(node), node.now - begun)


def _how_to_read_operator(namespace: str) -> str:
    return f"Read the operator's log: kubectl -n {namespace} logs -l {OPERATOR_SELECTOR} --tail=100"
