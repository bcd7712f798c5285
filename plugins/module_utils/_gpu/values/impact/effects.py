"""Predicts what a change of Helm values does to the cluster, and how disruptive that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ...._kube.helm.tree import Path, at, changed_paths, differing_leaves, lookup, merge, nested, pruned
from ...._kube.objects import Json
from ...drivers.upgrades import SKIP, has_outdated_pod, parallel_upgrades
from ...fleet import Fleet, GpuNode
from ..chart.keys import NFD
from ..chart.versions import Version
from ..checks.driver_objects import CRD
from ..propagation import SKIPPED_LABELS
from .outages import Outage, Transition, outages
from .restarts import CHART_VERSION, DRIVER, deployed, restarted_by

UPGRADE_POLICY = "driver.upgradePolicy"
AUTO_UPGRADE, WAIT_FOR_JOBS = f"{UPGRADE_POLICY}.autoUpgrade", f"{UPGRADE_POLICY}.waitForCompletion"
ALL_IN_PARALLEL = "lets NVIDIA's upgrade controller restart every driver in parallel"
NFD_FILE = f"{NFD}.worker.config"
# The sections that affect only the chart's own driver, and not the other NVIDIADriver objects.
CHART_DRIVER_SECTIONS = ("driver", "daemonsets", "gds", "gdrcopy")
POLICY_PER_NVIDIADRIVER = (26, 7)  # before this chart, the ClusterPolicy's autoUpgrade applied to every NVIDIADriver
# The value of each switch when neither the chart nor the user sets it, so that declaring a default is no change.
IMPLIED = {
    **dict.fromkeys(("driver.enabled", "toolkit.enabled", "devicePlugin.enabled", "nfd.enabled"), True),
    **dict.fromkeys(("clusterPolicy.deployCR", f"{CRD}.deployDefaultCR"), True),
    **dict.fromkeys(("driver.usePrecompiled", f"{CRD}.enabled", "gpuCluster.deployCR"), False),
    "sandboxWorkloads.enabled": False,
    f"{CRD}.driverType": "gpu",
}


class Disruption(str, Enum):
    """How disruptive a change of values is, from least to most."""

    HARMLESS = "harmless"
    OPERANDS = "operands"
    DRIVER_ROLLOUT = "driver-rollout"
    FLEET_OUTAGE = "fleet-outage"


@dataclass(frozen=True)
class Impact:
    """What a change of values does: which operands restart, and which nodes lose their GPUs or restart their driver."""

    changed: list[str]
    operands: list[str]  # the operands whose pods restart
    removed: list[str]  # the operands that are removed
    outages: list[Outage]
    rolling_causes: list[str]  # the changed paths that make drivers restart node by node
    rolling_nodes: list[str]
    # the rolling nodes whose driver NVIDIA's controller restarts, and not this collection
    upgraded_by_operator: list[str]

    @property
    def outage_nodes(self) -> list[str]:
        return sorted({name for outage in self.outages for name in outage.nodes})

    @property
    def losing_drivers(self) -> list[str]:
        """Return the nodes on which an outage also ends the running jobs."""
        return sorted({name for outage in self.outages if outage.ends_jobs for name in outage.nodes})

    @property
    def driver_causes(self) -> list[str]:
        return sorted({*self.rolling_causes, *(outage.path for outage in self.outages if outage.ends_jobs)})

    @property
    def driver_nodes(self) -> list[str]:
        return sorted({*self.rolling_nodes, *self.losing_drivers})

    @property
    def restarts_drivers(self) -> bool:
        return bool(self.driver_nodes)

    def with_rolling(self, nodes: Sequence[str]) -> Impact:
        """Return the impact with further nodes whose driver restarts one by one."""
        operands = sorted({*self.operands, *([DRIVER] if nodes else ())})
        return replace(self, operands=operands, rolling_nodes=sorted({*self.rolling_nodes, *nodes}))

    @property
    def disruption(self) -> Disruption:
        if self.outage_nodes:
            return Disruption.FLEET_OUTAGE
        if self.rolling_nodes:
            return Disruption.DRIVER_ROLLOUT
        return Disruption.OPERANDS if self.operands or self.removed else Disruption.HARMLESS


def impact_of(
    before: Json,
    after: Json,
    new_chart: bool,
    fleet: Fleet,
    chart: Version | None = None,
    other_transitions: Sequence[tuple[Json, Json]] = (),
) -> Impact:
    """Return the impact of a change of effective values.

    `chart` is the version that the Helm release's chart will have. `other_transitions` are further changes that the
    cluster may go through, such as a rollback. The worst effect of any of them counts.
    """
    transitions = [
        Transition(_as_the_operator_sees(earlier), _as_the_operator_sees(later), fleet, chart, new_chart)
        for earlier, later in ((before, after), *other_transitions)
    ]
    paths, found = _changes_and_outages(transitions)
    losing = {name for outage in found if outage.ends_jobs for name in outage.nodes}
    nodes = (fleet.gpu_node(name) for name in fleet.nodes if name not in losing)
    working = [node for node in nodes if node.has_ready_driver_pod]
    is_switched = bool(lookup(before, AUTO_UPGRADE)) != bool(lookup(after, AUTO_UPGRADE))
    automatic = {node.name for node in working if _is_automatic(node, after, is_switched, None if new_chart else chart)}
    causes = [path for path in dict.fromkeys(paths) if DRIVER in restarted_by(path)]
    rolling = {node.name for node in working if _affects_driver(node.has_own_driver_object, causes)}
    names = [".".join(path) for path in causes]
    if releasing := _changes_that_unblock_upgrades(before, paths):
        outdated = {node.name for node in working if node.name in automatic and has_outdated_pod(node)}
        names += releasing if outdated - rolling else []
        rolling |= outdated
    is_all_automatic = len(rolling) > 1 and rolling == automatic and not losing
    if is_all_automatic and parallel_upgrades(after, len(working)) >= len(working):
        found.append(Outage(UPGRADE_POLICY, ALL_IN_PARALLEL, sorted(rolling)))
    staying = deployed(before) & deployed(after)
    restarted = {name for path in paths for name in restarted_by(path)} | ({DRIVER} if names else set())
    return Impact(
        changed=changed_paths(before, after) + [CHART_VERSION] * new_chart,
        operands=sorted(restarted & staying),
        removed=sorted(deployed(before) - staying),
        outages=found,
        rolling_causes=names,
        rolling_nodes=sorted(rolling),
        upgraded_by_operator=sorted(rolling & automatic),
    )


def _changes_and_outages(transitions: Sequence[Transition]) -> tuple[list[Path], list[Outage]]:
    """Return the paths that any of the transitions changes, and their outages. An outage is listed only once."""
    paths: list[Path] = []
    found: dict[tuple[str, str], Outage] = {}
    for change in transitions:
        own = _effective_changes(change.before, change.after) + [(CHART_VERSION,)] * change.is_new_chart
        for outage in outages(change, own):
            if outage.nodes or (outage.path, outage.effect) not in found:
                found[outage.path, outage.effect] = outage
        paths += own
    return paths, list(found.values())


def _effective_changes(before: Json, after: Json) -> list[Path]:
    """Return the changed paths. An empty value counts only in NFD's config file, where it turns features off."""
    nfd_files = (nested(NFD_FILE, lookup(values, NFD_FILE) or {}) for values in (before, after))
    return sorted(differing_leaves(pruned(before), pruned(after)) | differing_leaves(*nfd_files))


def _changes_that_unblock_upgrades(before: Json, paths: Sequence[Path]) -> list[str]:
    """Return the changed settings that let NVIDIA's controller restart drivers which are already outdated."""
    blockers = (AUTO_UPGRADE, *([WAIT_FOR_JOBS] if lookup(before, f"{WAIT_FOR_JOBS}.podSelector") else []))
    return [blocker for blocker in blockers if any(".".join(path).startswith(blocker) for path in paths)]


def _as_the_operator_sees(values: Json) -> Json:
    """Return the values with the switches' defaults, and without the labels that the operator ignores."""
    present = [key for key in SKIPPED_LABELS if at(values, ("daemonsets", "labels", key)) is not None]
    skipped = nested("daemonsets.labels", dict.fromkeys(present)) if present else {}
    return merge(*(nested(path, value) for path, value in IMPLIED.items()), values, skipped)


def _affects_driver(has_own_driver_object: bool, causes: Sequence[Path]) -> bool:
    """Return whether any of the changed paths affects a driver.

    The chart's sections do not affect other NVIDIADrivers.
    """
    return any(not has_own_driver_object or path[0] not in CHART_DRIVER_SECTIONS for path in causes)


def _is_automatic(node: GpuNode, values: Json, is_switched: bool, chart: Version | None) -> bool:
    """Return whether NVIDIA's upgrade controller will restart this node's driver.

    autoUpgrade counts as on if it is text such as "true", and also if it is on in the live object and the change does
    not touch it, as after a manual edit.
    """
    follows_values = not node.has_own_driver_object or chart is None or chart < POLICY_PER_NVIDIADRIVER
    stays_on = node.is_upgraded_by_operator and (node.has_own_driver_object or not is_switched)
    return (stays_on or (follows_values and bool(lookup(values, AUTO_UPGRADE)))) and node.labels.get(SKIP) != "true"
