"""Whether the GPU stack's DaemonSets can reach a tainted node, and the values that let them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._kube.objects import DaemonSet, Json, Node
from .._kube.selectors import may_run_on
from .._kube.taints import Taint, covering, is_tolerated
from . import labels
from .operands import Operand, is_essential, is_operator_owned, operand_of
from .values.tree import merge, nested

OPERAND_LIST = "daemonsets.tolerations"
NFD_LIST = "node-feature-discovery.worker.tolerations"
GPU_TOLERATION = {"key": labels.WHOLE_GPU, "operator": "Exists", "effect": "NoSchedule"}
CONTROL_PLANE_TOLERATION = {
    "key": "node-role.kubernetes.io/control-plane",
    "operator": "Exists",
    "effect": "NoSchedule",
}
CHART_DEFAULTS = {OPERAND_LIST: [GPU_TOLERATION], NFD_LIST: [CONTROL_PLANE_TOLERATION, GPU_TOLERATION]}
# Node conditions, and the marks of autoscalers and drains. They go by themselves.
PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/",
)


def values_list_of(daemonset: DaemonSet) -> str | None:
    """The list in the operator's values that sets this DaemonSet's tolerations, if one does."""
    if operand_of(daemonset.pod_labels) is Operand.NFD_WORKER:
        return NFD_LIST
    return OPERAND_LIST if is_operator_owned(daemonset) else None


def lasting_taints(node: Node) -> list[Taint]:
    return [Taint.from_api(taint) for taint in node.taints if not taint["key"].startswith(PASSING_TAINTS)]


def belongs_on(daemonset: DaemonSet, node: Node) -> bool:
    """Now or later: the GPU stack selects on labels that arrive late, and that the managers pause."""
    if not is_essential(daemonset):
        already_shut_out = not all(is_tolerated(taint, daemonset.tolerations) for taint in lasting_taints(node))
        return may_run_on(daemonset.pod_spec, node) and not already_shut_out
    inspected = any(label.startswith(labels.NFD) for label in node.labels)
    if inspected and not labels.has_gpu(node):
        return may_run_on(daemonset.pod_spec, node)
    selected = daemonset.pod_spec.get("nodeSelector") or {}
    to_come = {key: value for key, value in selected.items() if key.startswith(("nvidia.com/", labels.NFD))}
    switched_off = {key: value for key, value in node.labels.items() if value in ("false", "pre-installed")}
    return may_run_on(
        daemonset.pod_spec, node, {**node.labels, labels.PCI_PRESENT[0]: "true", **to_come, **switched_off}
    )


def shut_out(daemonsets: Iterable[DaemonSet], node: Node, taint: Taint) -> list[DaemonSet]:
    return [ds for ds in daemonsets if not is_tolerated(taint, ds.tolerations) and belongs_on(ds, node)]


def fixing_values(daemonsets: Iterable[DaemonSet], taints: Sequence[Taint]) -> Json | None:
    """Whole lists, because Helm replaces a list instead of adding to it."""
    lists = {path: covering(ds.tolerations, taints) for ds in daemonsets if (path := values_list_of(ds))}
    return merge(*(nested(path, tolerations) for path, tolerations in lists.items())) or None
