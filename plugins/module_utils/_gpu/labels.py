"""The node labels and resources of NVIDIA's components."""

from __future__ import annotations

import re

from .._kube.objects import Node
from .clouds import cloud_shows_gpu
from .supply.resources import gpu_resources

NFD = "feature.node.kubernetes.io/"
PCI_PRESENT = tuple(f"{NFD}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de"))
KERNEL = NFD + "kernel-version.full"
OS_NAME, OS_VERSION = NFD + "system-os_release.ID", NFD + "system-os_release.VERSION_ID"

PRESENT = "nvidia.com/gpu.present"
DEPLOY = "nvidia.com/gpu.deploy."
PRODUCT = "nvidia.com/gpu.product"
COUNT = "nvidia.com/gpu.count"
REPLICAS = "nvidia.com/gpu.replicas"
GPU_INSTANCE_SLICES = "nvidia.com/gpu.slices.gi"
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
MIG_DISABLED = "all-disabled"  # the config that the operator selects on a new node

# GPU feature discovery writes these labels, so they appear late and vanish during every MIG change and driver restart.
DISCOVERED = re.compile(r"nvidia\.com/(gpu\.(?!present|deploy|workload)|cuda\.|mig-|mig\.(capable|strategy)|mps\.)")

WHOLE_GPU = "nvidia.com/gpu"
MIG_RESOURCE = "nvidia.com/mig-"


def has_gpu(node: Node) -> bool:
    """Return whether the node's labels, capacity or ResourceSlices show an NVIDIA GPU.

    The value of `gpu.present` matters, because that label is set to "false" and not removed.
    """
    labelled = any(node.labels.get(label) == "true" for label in (PRESENT, *PCI_PRESENT))
    if labelled or is_discovered(node) or cloud_shows_gpu(node.labels):
        return True
    return bool(gpu_resources(node.capacity, node) or node.slices)


def is_discovered(node: Node) -> bool:
    """Return whether GPU feature discovery has labelled the node. A product name that is too long gets no label."""
    return PRODUCT in node.labels or COUNT in node.labels


def counts_mig_devices(node: Node) -> bool:
    """Return whether the count label counts MIG devices, as it does for sliced GPUs under the strategy `single`."""
    if PRODUCT in node.labels or COUNT not in node.labels:
        return "-MIG-" in node.labels.get(PRODUCT, "")
    return GPU_INSTANCE_SLICES in node.labels or (selects_mig(node) and node.labels.get(MIG_STRATEGY) == "single")


def selects_mig(node: Node) -> bool:
    """Return whether the node's label selects a MIG config other than `all-disabled`."""
    return node.labels.get(MIG_CONFIG, MIG_DISABLED) != MIG_DISABLED


def is_inspected(node: Node) -> bool:
    """Return whether node feature discovery has labelled the node."""
    return any(label.startswith(NFD) for label in node.labels)


def system_of(node: Node) -> str:
    """Return the name and version of the node's operating system, such as `ubuntu22.04`."""
    return node.labels.get(OS_NAME, "") + node.labels.get(OS_VERSION, "")
