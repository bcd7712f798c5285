"""What a change of values does to the cluster."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._kube.objects import DaemonSet, Json
from ..driver import is_outdated, target_of
from ..fleet import ConfigFiles, Fleet, Operator
from ..operands import Operand
from ..tolerations import set_by_values, values_list_of
from .policy import as_spec, embedded_config_maps
from .tree import changed_paths, differences, lookup, merge, pruned

AUTO_UPGRADE = "driver.upgradePolicy.autoUpgrade"
CHART_VERSION = "the chart's version"  # it is a label on every pod template
REMOVE_OPERANDS = ("clusterPolicy.", "gpuCluster.", "sandboxWorkloads.enabled", "sandboxWorkloads.defaultWorkload")
REACH_EVERY_POD = ("daemonsets.", "hostPaths.", CHART_VERSION)
REACH_THE_DRIVER = (
    "driver.",
    "gds.",
    "gdrcopy.",
    "operator.use_ocp_driver_toolkit",
    *REMOVE_OPERANDS,
    *REACH_EVERY_POD,
)
VALIDATED = ("validator.repository", "validator.image", "validator.version", "validator.resources", *REACH_EVERY_POD)
OPERANDS = {
    "container-toolkit": ("toolkit.", "cdi.", *VALIDATED),
    "device-plugin": ("devicePlugin.", "mig.", "cdi.", *VALIDATED),
    "gpu-feature-discovery": ("gfd.", "devicePlugin.config.", "mig.", *VALIDATED),
    "dcgm-exporter": ("dcgmExporter.", "dcgm.enabled", *VALIDATED),
    "mig-manager": ("migManager.", "cdi.", *VALIDATED),
    "operator-validator": ("validator.", "mig.", *REACH_EVERY_POD),
    "nfd-worker": ("node-feature-discovery.worker.", "node-feature-discovery.image.", CHART_VERSION),
}
NEVER_READ = ("driver.nodeSelector", "driver.tolerations", "driver.rollingUpdate")
NOT_IN_A_POD = (*NEVER_READ, "driver.upgradePolicy.", "daemonsets.updateStrategy", "daemonsets.rollingUpdate.")


@dataclass(frozen=True)
class Impact:
    changed: list[str]
    driver_causes: list[str]  # the changes that restart drivers
    driver_nodes: list[str]
    operator_upgrades: bool  # its controller, not we, will restart them

    @property
    def restarts_drivers(self) -> bool:
        return bool(self.driver_causes and self.driver_nodes)

    @property
    def operands(self) -> list[str]:
        """Those whose pods restart. An edit inside a ConfigMap restarts none."""
        paths = [path for path in self.changed if not path.startswith(NOT_IN_A_POD) and ".config.data." not in path]
        reached = {name for name, prefixes in OPERANDS.items() if any(path.startswith(prefixes) for path in paths)}
        return sorted(reached | ({"driver"} if self.driver_causes else set()))


def impact_of(before: Json, after: Json, new_chart: bool, fleet: Fleet) -> Impact:
    changed = changed_paths(before, after) + ([CHART_VERSION] if new_chart else [])
    effective = {*changed_paths(pruned(before), pruned(after)), CHART_VERSION}
    causes = [
        path
        for path in changed
        if path in effective and path.startswith(REACH_THE_DRIVER) and not path.startswith(NOT_IN_A_POD)
    ]
    operator_upgrades = lookup(after, AUTO_UPGRADE) is True
    working = {
        node.name: (node, pod)
        for node in map(fleet.gpu_node, fleet.nodes)
        if (pod := node.pod(Operand.DRIVER)) and pod.ready
    }
    if causes or not (operator_upgrades and AUTO_UPGRADE in changed):
        return Impact(changed, causes, list(working) if causes else [], operator_upgrades)
    # Switching the controller on makes it restart every driver that is outdated already.
    outdated = [
        name for name, (node, pod) in working.items() if (target := target_of(node)) and is_outdated(pod, target)
    ]
    return Impact(changed, [AUTO_UPGRADE] if outdated else [], outdated, operator_upgrades)


def assuming_values(fleet: Fleet, before: Json, after: Json, impact: Impact, namespace: str) -> Fleet:
    """The fleet as it will be once Helm and the operator have acted, for the later steps of a plan."""
    _, change = differences(before, after)

    def updated(daemonset: DaemonSet) -> DaemonSet:
        path = values_list_of(daemonset) if set_by_values(daemonset, fleet.operator) else None
        tolerations = lookup(change, path) if path else None
        return daemonset.with_tolerations(tolerations) if tolerations else daemonset

    operator = fleet.operator or Operator(namespace, before)
    created = {name: ConfigFiles(data) for name, data in embedded_config_maps(after).items()}
    planned = replace(
        operator,
        spec=merge(operator.spec, as_spec(change)),
        daemonsets=[updated(daemonset) for daemonset in operator.daemonsets],
        config_maps={**operator.config_maps, **created},
        planned_driver_change=impact.driver_causes not in ([], [AUTO_UPGRADE]),
    )
    return replace(fleet, operator=planned, daemonsets=[updated(daemonset) for daemonset in fleet.daemonsets])
