"""Finds the changes of values that take GPUs from many nodes at once.

The operator reacts to these changes on all nodes together, so no rollout limit can slow that down.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable

from ...._kube.helm.tree import Path, PathTable, at, lookup
from ...._kube.objects import Json
from ...._kube.taints import is_tolerated
from ...fleet import Fleet, GpuNode
from ...labels import DEPLOY, has_gpu
from ...operands import Operand, is_operator_owned, operand_of
from ...placement.tolerations import NFD_LIST, OPERAND_LIST, lasting_taints
from ...supply.resources import may_be_gpu
from ..additions.tolerations import toleration_lists
from ..chart.keys import NFD, keys_in
from ..chart.versions import Version
from ..checks.driver_objects import CRD
from ..checks.nfd import PCI, nfd_hides_gpus
from .restarts import CHART_VERSION, NEVER_READ

# The first chart that has a GPUCluster, and whose default NVIDIADriver takes over a ClusterPolicy's running driver
# pods.
DEFAULT_NVIDIADRIVER = (26, 7)
DRIVER_PLACEMENT_KINDS = re.compile(r"\b(NVIDIADriver|ClusterPolicy|GPUCluster|NodeFeature\w*)\b")


@dataclass(frozen=True)
class Outage:
    """A changed values path that takes GPUs away from these nodes at once."""

    path: str
    effect: str  # a phrase that follows the path in a sentence
    nodes: Sequence[str]
    ends_jobs: bool = True  # false if running pods keep their GPUs, and only new pods get none


@dataclass(frozen=True)
class Transition:
    """A change from one set of effective values to another, on a fleet."""

    before: Json
    after: Json
    fleet: Fleet
    chart: Version | None  # the chart version that an installed Helm release will have
    is_new_chart: bool

    def is_ever_on(self, path: str) -> bool:
        """Return whether the value at the path is true before or after the change."""
        return bool(lookup(self.before, path) or lookup(self.after, path))

    @cached_property
    def working(self) -> list[GpuNode]:
        """Return the nodes that an outage would affect: those that have a driver or may be offering GPUs."""
        nodes = map(self.fleet.gpu_node, self.fleet.nodes)
        return [node for node in nodes if node.has_ready_driver_pod or _may_offer_gpus(node)]


def _may_offer_gpus(node: GpuNode) -> bool:
    is_named_so = any(name.startswith("nvidia.com/") or may_be_gpu(name) for name in node.node.allocatable)
    return is_named_so or bool(node.resources) or _has_dra_plugin(node)


def _has_dra_plugin(node: GpuNode) -> bool:
    """Return whether the node is meant to run the DRA driver, which offers GPUs without any resource."""
    return node.labels.get(DEPLOY + Operand.DRA_PLUGIN.value) == "true"


def _every_node(change: Transition) -> list[GpuNode]:
    return change.working


def _with_charts_driver(change: Transition) -> list[GpuNode]:
    return [node for node in change.working if node.pod(Operand.DRIVER) and not node.has_own_driver_object]


def _running(operand: Operand) -> Callable[[Transition], list[GpuNode]]:
    return lambda change: [node for node in change.working if node.pod(operand)]


def _no_longer_tolerated(path: str, effect: str) -> Callable[[Transition], list[GpuNode]]:
    def nodes(change: Transition) -> list[GpuNode]:
        before, after = (toleration_lists(values).get(path) for values in (change.before, change.after))
        return [
            node
            for node in (change.working if before is not None and after is not None else ())
            for taint in lasting_taints(node.node)
            if taint.effect == effect and is_tolerated(taint, before or ()) and not is_tolerated(taint, after or ())
        ]

    return nodes


def _is_too_old(change: Transition) -> bool:
    """Return whether the new chart predates the GPUCluster or the default NVIDIADriver that the cluster uses."""
    default = change.fleet.operator.default_driver if change.fleet.operator else None
    needs_newer = change.is_ever_on("gpuCluster.deployCR") or bool(default and lookup(default.body, "spec.default"))
    return needs_newer and change.chart is not None and change.chart < DEFAULT_NVIDIADRIVER


def _replaces_the_daemonset(change: Transition) -> bool:
    """Return whether a switch to or from NVIDIADriver objects deletes the running driver pods."""
    keeps_pods = change.chart is not None and change.chart >= DEFAULT_NVIDIADRIVER and not change.is_new_chart
    return not (
        keeps_pods and lookup(change.after, f"{CRD}.enabled") and lookup(change.after, f"{CRD}.deployDefaultCR")
    )


def _changes_driver_placement(change: Transition) -> bool:
    return _placing_objects(change.before) != _placing_objects(change.after)


def _placing_objects(values: Json) -> list[Any]:
    """Return the `extraObjects` of the kinds that decide where the driver runs."""
    objects = values.get("extraObjects")
    items = objects if isinstance(objects, list) else [objects]
    return [item for item in items if DRIVER_PLACEMENT_KINDS.search(str(item))]


def _if_ever_on(path: str) -> Callable[[Transition], bool]:
    return lambda change: change.is_ever_on(path)


@dataclass(frozen=True)
class Rule:
    """The effect of changing a values path, with the condition under which it applies and the nodes that it affects."""

    effect: str
    applies: Callable[[Transition], bool] = lambda change: True
    nodes: Callable[[Transition], list[GpuNode]] = _every_node
    ends_jobs: bool = True


def _toleration_rules(path: str, pods: str) -> tuple[Rule, ...]:
    """Return the rules for a list of tolerations. Only a NoExecute taint evicts the pods that are running."""
    return tuple(
        Rule(f"no longer lets {pods} past a {effect} taint", nodes=_no_longer_tolerated(path, effect), ends_jobs=evicts)
        for effect, evicts in (("NoExecute", True), ("NoSchedule", False))
    )


UNKNOWN = "has an effect that we cannot tell, and may remove the driver"
NEW_DAEMONSET = Rule("replaces the driver's DaemonSet", nodes=_with_charts_driver)
NEW_MODE = Rule("changes the operator's mode, which replaces or removes the driver")
NEW_SANDBOX_MODE = Rule(NEW_MODE.effect, _if_ever_on("sandboxWorkloads.enabled"))
POD_SETTINGS = (
    "annotations",
    "labels",
    "podDisruptionBudget",
    "priorityClassName",
    "resources",
    "revisionHistoryLimit",
)
PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
NFD_KEEPS_LABELS = (
    *("gc", "image", "imagePullSecrets", "postDeleteCleanup", "priorityClassName", "prometheus", "topologyUpdater"),
    *(f"master.{key}" for key in ("affinity", "deploymentAnnotations", "nodeSelector", "replicaCount", "tolerations")),
    *(f"worker.{key}" for key in ("daemonsetAnnotations", "updateStrategy")),
    *(f"{part}.{key}" for part in ("master", "worker") for key in (*POD_SETTINGS, *PROBES)),
)

# A section's own row covers the keys in it that we do not know. None means that a change of the path does not by itself
# take GPUs from any node.
RULES: PathTable[Rule | tuple[Rule, ...] | None] = PathTable(
    {
        "driver": Rule(UNKNOWN, nodes=_with_charts_driver),
        **{f"driver.{key}": None for key in keys_in("driver")},
        **dict.fromkeys(NEVER_READ),
        "driver.enabled": Rule("removes the driver, or puts the operator's in the place of the host's"),
        "driver.usePrecompiled": NEW_DAEMONSET,
        CRD: Rule(NEW_DAEMONSET.effect, _if_ever_on(f"{CRD}.enabled"), _with_charts_driver),
        f"{CRD}.enabled": Rule(NEW_DAEMONSET.effect, _replaces_the_daemonset, _running(Operand.DRIVER)),
        CHART_VERSION: (
            Rule("goes back to a chart that knows neither a GPUCluster nor a default NVIDIADriver", _is_too_old),
            Rule(
                "may remove the NVIDIADriver that older charts create although driver.enabled is false",
                lambda change: change.is_ever_on(f"{CRD}.enabled") and not lookup(change.after, "driver.enabled"),
                _with_charts_driver,
            ),
        ),
        "operator.use_ocp_driver_toolkit": Rule(NEW_DAEMONSET.effect, nodes=_running(Operand.DRIVER)),
        "operator.defaultGPUMode": NEW_MODE,
        "clusterPolicy": NEW_MODE,
        "gpuCluster": NEW_MODE,
        "sandboxWorkloads": NEW_SANDBOX_MODE,
        **dict.fromkeys(("ccManager", "vfioManager", "vgpuManager"), NEW_SANDBOX_MODE),
        "extraObjects": Rule("changes objects that decide where the driver runs", _changes_driver_placement),
        "nfd": Rule("changes who labels the GPU nodes, and the operator removes the driver of a node with no label"),
        "nfd.nodefeaturerules": None,
        NFD: Rule(UNKNOWN, _if_ever_on("nfd.enabled")),
        **{f"{NFD}.{path}": None for path in NFD_KEEPS_LABELS},
        PCI: Rule(
            "changes the label by which the operator knows a GPU node, so that the operator removes the driver",
            lambda change: bool(nfd_hides_gpus(change.after)),
        ),
        NFD_LIST: _toleration_rules(NFD_LIST, "NFD's worker"),
        OPERAND_LIST: _toleration_rules(OPERAND_LIST, "the operands"),
        "toolkit.enabled": Rule(
            "removes the container toolkit",
            lambda change: lookup(change.after, "toolkit.enabled") is False,
            _running(Operand.TOOLKIT),
            ends_jobs=False,
        ),
        "draDriver.computeDomains.enabled": Rule(
            "removes the plugin for IMEX channels, without which pods that claim one can neither start nor end",
            lambda change: lookup(change.after, "draDriver.computeDomains.enabled") is False,
            lambda change: list(filter(_has_dra_plugin, change.working)),
            ends_jobs=False,
        ),
        "devicePlugin.enabled": Rule(
            "removes the device plugin",
            lambda change: lookup(change.after, "devicePlugin.enabled") is False,
            _running(Operand.PLUGIN),
            ends_jobs=False,
        ),
    }
)


def outages(change: Transition, paths: Sequence[Path]) -> Iterator[Outage]:
    """Yield an outage for each changed path that takes GPUs away at once, even if no node has working GPUs now."""
    if change.fleet.operator is None:
        yield from _outages_in_unknown_mode(change.fleet, paths)
    for path in paths:
        row = RULES.get(path) or (NEW_MODE if _is_unknown_setting(path, change) else ())
        for rule in [row] if isinstance(row, Rule) else row:
            if rule.applies(change):
                nodes = list(dict.fromkeys(node.name for node in rule.nodes(change))) if change.fleet.operator else []
                yield Outage(".".join(path), rule.effect, nodes, rule.ends_jobs)


def _is_unknown_setting(path: Path, change: Transition) -> bool:
    """Return whether the path is a setting under `operator` that a newer chart has and we do not know.

    Such a setting is recognised by being set both before and after the change.
    """
    is_unknown = path[0] == "operator" and len(path) > 1 and path[1] not in keys_in("operator")
    return is_unknown and None not in (at(change.before, path), at(change.after, path))


def _outages_in_unknown_mode(fleet: Fleet, paths: Sequence[Path]) -> Iterator[Outage]:
    """Yield an outage for any change if there are driver DaemonSets but neither a ClusterPolicy nor a GPUCluster.

    The operator then runs in a mode that we do not know.
    """
    if paths and any(is_operator_owned(ds) and operand_of(ds.pod_labels) is Operand.DRIVER for ds in fleet.daemonsets):
        nodes = [name for name, node in fleet.nodes.items() if has_gpu(node)]
        yield Outage(".".join(paths[0]), f"{UNKNOWN}, as we find neither a ClusterPolicy nor a GPUCluster", nodes)
