"""Computes tolerations for the operator's pod, its upgrade Job, and NFD's master and garbage collector.

These pods belong to no DaemonSet. Without tolerations they have no node to run on in a cluster where every worker gets
a taint.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...._common.outcome import Finding, Severity
from ...._kube.helm.tree import lookup, merge, nested
from ...._kube.objects import Json, Node
from ...._kube.taints import Taint, covering, is_tolerated
from ...fleet import Fleet
from ...placement.tolerations import CONTROL_PLANE_TOLERATION, lasting_taints
from ..chart.keys import NFD

# The default tolerations, by section. The Job that Helm runs before each upgrade uses the operator's.
SECTIONS: dict[str, list[Json]] = {
    "operator": [CONTROL_PLANE_TOLERATION],
    f"{NFD}.master": [CONTROL_PLANE_TOLERATION],
    f"{NFD}.gc": [],
}
Declared = Mapping[str, Sequence[Taint]]  # the declared taints, by node name


def control_pod_values(effective: Json, fleet: Fleet, declared: Declared, released: Json, may_add: bool = True) -> Json:
    """Return the values that extend each list of tolerations whose pod would otherwise have no node to run on.

    A list that an earlier run extended is kept as long as it is still the list that these taints need.
    """
    taints = list(dict.fromkeys(taint for own in declared.values() for taint in own))
    lists = []
    for section, default in SECTIONS.items():
        path, selector = f"{section}.tolerations", lookup(effective, f"{section}.nodeSelector") or {}
        own = default if lookup(effective, path) is None else lookup(effective, path)
        if not (isinstance(selector, dict) and isinstance(own, list) and all(isinstance(each, dict) for each in own)):
            continue  # the check of types reports this
        wanted = covering(own, taints)
        nodes = [node for node in fleet.nodes.values() if selector.items() <= node.labels.items()]
        is_needed = may_add and _has_a_node(wanted, nodes, declared) and not _has_a_node(own, nodes, declared)
        is_deployed = section == "operator" or lookup(effective, "nfd.enabled") is not False
        if is_deployed and wanted != own and (is_needed or lookup(released, path) == wanted):
            lists.append(nested(path, wanted))
    return merge(*lists)


def adds_taints(fleet: Fleet, declared: Declared) -> bool:
    """Return whether any node lacks one of its declared taints."""
    return any(
        taint.identity not in (present.identity for present in lasting_taints(fleet.nodes[name]))
        for name, taints in declared.items()
        for taint in taints
    )


def operator_not_tolerating(fleet: Fleet, declared: Declared) -> Iterator[Finding]:
    """Yield a warning if no node would accept the operator's pod once the taints are set.

    The tolerations come from the running pod, so that the Helm release need not be read.
    """
    if pod := next(iter(fleet.operator_pods), None):
        own = [dict(each) for each in pod.tolerations if not _is_added_by_kubernetes(each)]
        if "operator" in (fix := control_pod_values(nested("operator.tolerations", own), fleet, declared, {})):
            message = (
                "With these taints no node accepts a new pod of the operator, or the Job of its next Helm upgrade."
            )
            remedy = "Add fix_values to gpu_fleet_operator_values."
            yield Finding("operator-shut-out", Severity.WARNING, "operator.tolerations", message, remedy, fix)


def _is_added_by_kubernetes(toleration: Json) -> bool:
    return str(toleration.get("key")).startswith("node.kubernetes.io/")


def _has_a_node(tolerations: Sequence[Json], nodes: Sequence[Node], declared: Declared) -> bool:
    return any(
        all(is_tolerated(taint, tolerations) for taint in (*lasting_taints(node), *declared.get(node.name, ())))
        for node in nodes
    )
