"""The node labels and resources of NVIDIA's components."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .._kube.objects import Node
from .clouds import cloud_shows_gpu

NFD = "feature.node.kubernetes.io/"
PCI_PRESENT = tuple(f"{NFD}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de"))
KERNEL = NFD + "kernel-version.full"
OS_NAME, OS_VERSION = NFD + "system-os_release.ID", NFD + "system-os_release.VERSION_ID"

PRESENT = "nvidia.com/gpu.present"
DEPLOY = "nvidia.com/gpu.deploy."
PRODUCT = "nvidia.com/gpu.product"
COUNT = "nvidia.com/gpu.count"
DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"
PLUGIN_CONFIG = "nvidia.com/device-plugin.config"
DRIVER_OWNER = "nvidia.com/gpu-operator.driver.owner"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
UPGRADE_ENABLED = "nvidia.com/gpu-driver-upgrade-enabled"
UPGRADE_WAS_CORDONED = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
MIG_CAPABLE = "nvidia.com/mig.capable"
MIG_STRATEGY = "nvidia.com/mig.strategy"
MIG_CONFIG = "nvidia.com/mig.config"
MIG_STATE = "nvidia.com/mig.config.state"

# GPU feature discovery writes these labels, so they appear late and vanish during every MIG change and driver restart.
DISCOVERED = re.compile(r"nvidia\.com/(gpu\.(?!present|deploy|workload)|cuda\.|mig-|mig\.(capable|strategy)|mps\.)")

WHOLE_GPU = "nvidia.com/gpu"
MIG_RESOURCE = "nvidia.com/mig-"


def gpu_resources(quantities: Mapping[str, int]) -> dict[str, int]:
    return {name: count for name, count in quantities.items() if name.startswith((WHOLE_GPU, MIG_RESOURCE))}


def asks_for_gpu(resources: Iterable[str]) -> bool:
    return any(name.startswith((WHOLE_GPU, MIG_RESOURCE)) for name in resources)


def has_gpu(node: Node) -> bool:
    """Return whether the node's labels or capacity show an NVIDIA GPU.

    The value of `gpu.present` matters, because that label is set to "false" and not removed.
    """
    labelled = any(node.labels.get(label) == "true" for label in (PRESENT, *PCI_PRESENT))
    return labelled or PRODUCT in node.labels or asks_for_gpu(node.capacity) or cloud_shows_gpu(node.labels)


def is_inspected(node: Node) -> bool:
    """Return whether node feature discovery has labelled the node."""
    return any(label.startswith(NFD) for label in node.labels)


def system_of(node: Node) -> str:
    """Return the name and version of the node's operating system, such as `ubuntu22.04`."""
    return node.labels.get(OS_NAME, "") + node.labels.get(OS_VERSION, "")
