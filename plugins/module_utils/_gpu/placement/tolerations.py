"""Checks whether the GPU stack's DaemonSets tolerate a node's taints, and computes the values that make them do so."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from ..._common.outcome import Finding, Severity
from ..._common.stored import HELD_TAINT
from ..._common.text import listed
from ..._kube.helm.tree import lookup, merge, nested
from ..._kube.objects import DaemonSet, Json, Node
from ..._kube.selectors import may_run_on
from ..._kube.taints import Taint, covering, is_tolerated
from .. import labels
from ..drivers.objects import follows_values, how_to_change, spec_of
from ..operands import Operand, is_essential, is_of_own_driver_object, is_operator_owned, operand_of
from ..operator import HELM_RELEASE, Operator, has_chart_labels

OPERAND_LIST = "daemonsets.tolerations"
NFD_LIST = "node-feature-discovery.worker.tolerations"
GPU_TOLERATION = {"key": labels.WHOLE_GPU, "operator": "Exists", "effect": "NoSchedule"}
CONTROL_PLANE_TOLERATION = {
    "key": "node-role.kubernetes.io/control-plane",
    "operator": "Exists",
    "effect": "NoSchedule",
}
CHART_DEFAULTS = {OPERAND_LIST: [GPU_TOLERATION], NFD_LIST: [CONTROL_PLANE_TOLERATION, GPU_TOLERATION]}
HELD = Taint(HELD_TAINT, "NoSchedule")
# Prefixes of temporary taints, which node conditions, autoscalers and drains set. They go away without our help.
TEMPORARY_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
    "medik8s.io/",
    "remediation.medik8s.io/",
    "kubevirt.io/drain",
    HELD_TAINT,
    "status-taint.cluster-autoscaler.kubernetes.io/gpuops-fleet-",
    # Startup taints, which an agent or a readiness controller removes.
    "readiness.k8s.io/",
    "cni.istio.io/not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
AGENT_NOT_READY = "/agent-not-ready"  # the suffix for Cilium, and for AWS's CSI drivers for EBS, EFS, FSx and S3


def values_list_of(daemonset: DaemonSet) -> str | None:
    """Return the path of the list in the operator's values that sets this DaemonSet's tolerations, or None."""
    if operand_of(daemonset.pod_labels) is Operand.NFD_WORKER:
        return NFD_LIST
    return OPERAND_LIST if is_operator_owned(daemonset) else None


def set_by_values(daemonset: DaemonSet, operator: Operator | None) -> bool:
    """Return whether the operator's Helm values set this DaemonSet's tolerations.

    An NFD worker may belong to the operator's release, or may have been installed separately.
    """
    if daemonset.controller == "NVIDIADriver":
        return follows_values(daemonset.controller_name, operator)
    if values_list_of(daemonset) != NFD_LIST or not operator or not operator.policy:
        return is_operator_owned(daemonset)
    releases = (item.annotations.get(HELM_RELEASE) for item in (daemonset, operator.policy))
    is_from_chart = HELM_RELEASE in operator.policy.annotations or has_chart_labels(operator.policy)  # unlike OLM's
    return is_from_chart and daemonset.namespace == operator.namespace and len(set(releases)) == 1


def operator_tolerates(operator: Operator, taints: Sequence[Taint]) -> bool:
    """Return whether all of the operator's DaemonSets tolerate all of these taints.

    The ClusterPolicy's tolerations are checked too, because a cluster with no GPU node has no operand DaemonSets yet.
    """
    lists = [ds.tolerations for ds in operator.daemonsets if set_by_values(ds, operator)]
    lists.append(lookup(operator.spec, OPERAND_LIST) or CHART_DEFAULTS[OPERAND_LIST])
    return all(is_tolerated(taint, tolerations) for tolerations in lists for taint in taints)


def lasting_taints(node: Node) -> list[Taint]:
    """Return the node's taints, without the temporary ones that go away by themselves."""
    taints = map(Taint.from_api, node.taints)
    return [taint for taint in taints if not _is_temporary(taint)]


def _is_temporary(taint: Taint) -> bool:
    return taint.key.startswith(TEMPORARY_TAINTS) or taint.key.endswith(AGENT_NOT_READY)


def has_held_taint(node: Node) -> bool:
    return any(taint["key"] == HELD_TAINT for taint in node.taints)


def should_run_on(daemonset: DaemonSet, node: Node) -> bool:
    """Return whether the DaemonSet should run on the node, now or later.

    The current labels are not enough: the GPU stack selects nodes by labels that appear late, and that the driver and
    MIG managers pause.
    """
    if not is_essential(daemonset):
        already_shut_out = not all(is_tolerated(taint, daemonset.tolerations) for taint in lasting_taints(node))
        return may_run_on(daemonset.pod_spec, node) and not already_shut_out
    if labels.is_inspected(node) and not labels.has_gpu(node):
        return may_run_on(daemonset.pod_spec, node)
    selected = daemonset.pod_spec.get("nodeSelector") or {}
    future_labels = {key: value for key, value in selected.items() if key.startswith(("nvidia.com/", labels.NFD))}
    switched_off = {key: value for key, value in node.labels.items() if value in ("false", "pre-installed")}
    if labels.DRIVER_OWNER in node.labels:
        future_labels.pop(labels.DRIVER_OWNER, None)
    settled_labels = {**node.labels, labels.PCI_PRESENT[0]: "true", **future_labels, **switched_off}
    return may_run_on(daemonset.pod_spec, node, settled_labels)


def not_tolerating(daemonsets: Iterable[DaemonSet], node: Node, taint: Taint) -> list[DaemonSet]:
    """Return the DaemonSets that should run on the node but do not tolerate the taint."""
    return [ds for ds in daemonsets if not is_tolerated(taint, ds.tolerations) and should_run_on(ds, node)]


def fixing_values(daemonsets: Iterable[DaemonSet], taints: Sequence[Taint], operator: Operator | None) -> Json | None:
    """Return the Helm values that make the essential DaemonSets tolerate the taints, or None if there are none.

    The values hold whole lists, because Helm replaces a list and does not add to it. For a DaemonSet of another chart,
    the list is assumed to be called `tolerations`.
    """
    essential = list(filter(is_essential, daemonsets))
    chosen = [daemonset for daemonset in essential if set_by_values(daemonset, operator)]
    of_charts = [daemonset for daemonset in essential if not is_operator_owned(daemonset)]
    chosen.sort(key=lambda daemonset: not is_of_own_driver_object(daemonset))  # the last list of a path wins
    lists = [(values_list_of(ds) or "", ds) for ds in chosen] or [("tolerations", ds) for ds in of_charts[:1]]
    return merge(*(nested(path, covering(ds.tolerations, taints)) for path, ds in lists)) or None


def not_tolerated(
    taint: Taint,
    severity: Severity,
    daemonsets: Collection[DaemonSet],
    taints: Sequence[Taint],
    operator: Operator | None,
) -> Finding:
    """Return the finding that `taint` keeps these DaemonSets off its nodes. Its `fix_values` cover all `taints`."""
    message = f"This taint would keep {listed(daemonset.key for daemonset in daemonsets)} off its nodes."
    remedy = " ".join(_remedies(daemonsets, taints, operator))
    fix = fixing_values(daemonsets, taints, operator)
    return Finding("taint-not-tolerated", severity, str(taint), message, remedy, fix)


def _remedies(daemonsets: Collection[DaemonSet], taints: Sequence[Taint], operator: Operator | None) -> Iterator[str]:
    """Yield a sentence for each place in which the tolerations of these DaemonSets have to be added."""
    if any(set_by_values(daemonset, operator) for daemonset in daemonsets):
        yield "Apply fix_values to the operator first, as converge does."
    elif not all(map(is_operator_owned, daemonsets)):
        yield "Add the toleration first, in its chart's values, or declare the taint and run gpuops.fleet.converge."
    if any(daemonset.controller == "NodeFeatureDiscovery" for daemonset in daemonsets):
        yield "The NFD worker needs it in spec.operand.workerTolerations of its NodeFeatureDiscovery object."
    theirs = {ds.controller_name for ds in daemonsets if is_operator_owned(ds) and not set_by_values(ds, operator)}
    for name in sorted(theirs):
        yield f"The NVIDIADriver {name} needs it in its own spec.tolerations."
        if driver := operator.driver_named(name) if operator else None:
            yield how_to_change(driver, {"tolerations": covering(spec_of(driver).get("tolerations") or (), taints)})
