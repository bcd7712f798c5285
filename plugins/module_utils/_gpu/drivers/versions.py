"""Works out which driver a node runs, which driver it should run, and how long an installation may take."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._common.times import parse_timestamp
from ..._kube.helm.tree import lookup, nested
from ..._kube.objects import DaemonSet, Json
from ..._kube.pods import Container, Pod
from ..fleet import GpuNode, once_per_node
from ..labels import DRIVER_VERSION, KERNEL, system_of
from ..operands import Operand
from ..operator import Operator, probe_budget, startup_probe
from ..supply import dra

CONTAINER = "nvidia-driver-ctr"
BUILD_MEMORY = "4Gi"  # a build has been seen to peak near 1.4Gi
LONGEST_BUILD = 3600  # seconds; if a build needs more, a longer startup probe is not the fix
OPERAND_RESTART_TIME = 600  # seconds for the operands to restart and pass validation


@dataclass(frozen=True)
class DriverTarget:
    """The driver that a node should run, according to its driver DaemonSet."""

    version: str
    revision: str  # the DaemonSet's revision hash, which changes with any change to the pod template


def version_of_image(image: str) -> str:
    """Return the driver version in an image's tag, or the digest if the image is pinned by digest.

    The tag is `<version>-<os>`, or `<branch>-<kernel>-<os>` for a precompiled driver.
    """
    return image.rpartition("@")[2] if "@" in image else image.rpartition(":")[2].partition("-")[0]


def driver_container(daemonset: DaemonSet) -> Json:
    containers: list[Json] = daemonset.pod_spec["containers"]
    return next((container for container in containers if container["name"] == CONTAINER), containers[0])


def configured_version(operator: Operator) -> str | None:
    """Return the driver version in the operator's settings, or else the one in its ClusterPolicy's DaemonSets.

    Under OLM the settings may name none, and the operator then takes the image from its own environment.
    """
    own = (each for each in operator.daemonsets_of(Operand.DRIVER) if each.controller == "ClusterPolicy")
    deployed = next((version_of_image(driver_container(each)["image"]) for each in own), None)
    return lookup(operator.spec, "driver.version") or deployed


def running_version(node: GpuNode) -> str | None:
    """Return the driver version in the image of the node's driver pod, or else the version that the node reports."""
    container = _running_container(node)
    if container and container.image:
        return version_of_image(container.image)
    return next(iter(loaded_versions(node)), None)


def _running_container(node: GpuNode) -> Container | None:
    pod = node.pod(Operand.DRIVER)
    return next((container for container in pod.containers if container.name == CONTAINER), None) if pod else None


def loaded_versions(node: GpuNode) -> list[str]:
    """Return the driver versions that the node's ResourceSlices and labels report. They differ during an upgrade.

    Where GPU feature discovery no longer runs, its label may be stale, so the ResourceSlices take precedence.
    """
    published, labelled = dra.attribute(node.node, "driverVersion"), node.labels.get(DRIVER_VERSION)
    return [labelled, *published] if labelled and (not published or node.expects(Operand.GFD)) else published


def working_version(node: GpuNode) -> str | None:
    """Return the driver version that is loaded. The pod's image may name only a branch, or a version that failed."""
    declared = running_version(node) if node.has_ready_driver_pod else None
    loaded = next(iter(loaded_versions(node)), declared)
    return declared if declared and loaded and _numbers(declared) == _numbers(loaded) else loaded


def _numbers(version: str) -> list[str]:
    """Return the parts of a version without leading zeros, since ResourceSlices spell 580.95.05 as 580.95.5."""
    return [part.lstrip("0") for part in version.split(".")]


def other_loaded_version(node: GpuNode, version: str) -> str | None:
    """Return the driver version that the node has loaded, if that is known and is not this version.

    A precompiled driver names only its branch, and a digest no version at all.
    """
    wanted = _numbers(version)
    others = (loaded for loaded in loaded_versions(node) if _numbers(loaded)[: len(wanted)] != wanted)
    return None if ":" in version else next(others, None)


@once_per_node
def target_of(node: GpuNode) -> DriverTarget | None:
    """Return the driver that the node should run, or None if the operator does not manage this node's driver."""
    operator, daemonset = node.operator, node.driver_daemonset
    if not operator or not daemonset or not operator.enables(Operand.DRIVER):
        return None
    version = version_of_image(driver_container(daemonset)["image"])
    if daemonset.name in operator.planned_templates:
        if node.has_own_driver_object:
            own = operator.driver_named(daemonset.controller_name)
            declared = lookup(own.body, "spec.version") if own else None
        else:
            declared = lookup(operator.spec, "driver.version")
        return DriverTarget(str(declared or version), "planned")
    revision = operator.revision_of(daemonset)
    return DriverTarget(version, revision) if revision else None


def declared_at(node: GpuNode, target: DriverTarget) -> float | None:
    """Return when the DaemonSet got this template, or None if that is unknown.

    A DaemonSet that returns to an earlier template reuses that ControllerRevision, with its old creation time.
    """
    daemonset, revisions = node.driver_daemonset, node.operator.revisions if node.operator else ()
    newest = max(
        (r for r in revisions if daemonset and r.owner == daemonset.uid), key=lambda r: r.created, default=None
    )
    return newest.created if newest and newest.name.endswith(f"-{target.revision}") else None


def platform_of(node: GpuNode) -> str:
    """Return the node's operating system and kernel.

    A driver that builds on one node also builds on the other nodes of the same platform.
    """
    return f"{system_of(node.node)} {node.labels.get(KERNEL)}"


def revision_of(pod: Pod) -> str:
    return pod.labels.get("controller-revision-hash", "")


def is_outdated(pod: Pod, target: DriverTarget) -> bool:
    return revision_of(pod) != target.revision


def time_to_working(node: GpuNode) -> float:
    """Return the seconds that a node with no driver at all may need until its GPUs work."""
    daemonset = node.driver_daemonset  # an NVIDIADriver sets its own startup probe
    own = probe_budget({"driver": driver_container(daemonset)}) if daemonset else 0
    return max(own, node.operator.probe_budget if node.operator else 0) + OPERAND_RESTART_TIME


def install_times(node: GpuNode) -> tuple[float | None, float | None]:
    """Return the seconds that the successful driver build took, and those of a build that the startup probe killed.

    Each is None if there was no such build, or if its duration is unknown.
    """
    pod, container = node.pod(Operand.DRIVER), _running_container(node)
    if not pod or not container or not node.operator:
        return None, None
    started = container.running_since
    finished = pod.ready_changed - started if pod.ready and started else None
    # Readiness also changes when a kubelet restarts, so a time longer than the probe allows was not a build.
    built_in = finished if finished and finished <= node.operator.probe_budget else None
    return built_in, seconds_until_probe_kill(container, node.operator)


def failed_run_seconds(container: Container) -> float | None:
    """Return how long the container's last failed run lasted, or None if that is unknown."""
    started, finished = container.last_exit.get("startedAt"), container.last_exit.get("finishedAt")
    return parse_timestamp(finished) - parse_timestamp(started) if started and finished else None


def seconds_until_probe_kill(container: Container, operator: Operator) -> float | None:
    """Return the seconds that the container's last run lasted if the startup probe killed it, or else None.

    The kill is recognised by the length of the run. The exit code does not show it: the script may trap the signal, and
    137 is also the exit code of an out-of-memory kill.
    """
    lifetime = failed_run_seconds(container)
    if lifetime is None or container.ready or container.last_exit.get("reason") == "OOMKilled":
        return None
    budget = container.probe_budget or operator.probe_budget
    return lifetime if 0.95 * budget <= lifetime <= budget + 300 else None


def longer_probe(spec: Json, seconds: float) -> Json:
    """Return the Helm values with which the startup probe allows a driver build this many seconds."""
    probe = startup_probe(spec)
    checks = math.ceil((seconds - probe["initialDelaySeconds"]) / probe["periodSeconds"])
    return nested("driver.startupProbe.failureThreshold", checks)
