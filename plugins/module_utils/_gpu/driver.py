"""Which driver a node runs, and which it should."""

from __future__ import annotations

from dataclasses import dataclass

from .._kube.objects import DaemonSet, Json, Pod
from .fleet import GpuNode
from .labels import DRIVER_VERSION
from .operands import Operand
from .values.tree import lookup

CONTAINER = "nvidia-driver-ctr"
AFTER_THE_BUILD = 600  # for the operands to come back and validate


@dataclass(frozen=True)
class DriverTarget:
    version: str
    revision: str  # any change to the pod template makes a new one, not just a new version


def version_of_image(image: str) -> str:
    """The tag is `<version>-<os>`, or `<branch>-<kernel>-<os>` for a precompiled driver."""
    return image.rpartition("@")[2] if "@" in image else image.rpartition(":")[2].partition("-")[0]


def driver_container(daemonset: DaemonSet) -> Json:
    containers: list[Json] = daemonset.pod_spec["containers"]
    return next((container for container in containers if container["name"] == CONTAINER), containers[0])


def running_version(node: GpuNode) -> str | None:
    pod = node.pod(Operand.DRIVER)
    image = (
        next((container.image for container in pod.containers if container.name == CONTAINER), None) if pod else None
    )
    return version_of_image(image) if image else node.labels.get(DRIVER_VERSION)


def target_of(node: GpuNode) -> DriverTarget | None:
    """None where the operator does not manage this node's driver."""
    operator, daemonset = node.operator, node.driver_daemonset
    if not operator or not daemonset or not operator.enables(Operand.DRIVER):
        return None
    version = version_of_image(driver_container(daemonset)["image"])
    if operator.planned_driver_change:
        return DriverTarget(str(lookup(operator.spec, "driver.version") or version), "planned")
    revision = operator.revision_of(daemonset)
    return DriverTarget(version, revision) if revision else None


def is_outdated(pod: Pod, target: DriverTarget) -> bool:
    return pod.labels.get("controller-revision-hash") != target.revision


def time_to_working(node: GpuNode) -> float:
    """From no driver at all."""
    return (node.operator.probe_budget if node.operator else 0) + AFTER_THE_BUILD
