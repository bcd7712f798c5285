"""Identifies the GPU stack's pods and DaemonSets. It goes by their labels, because their names vary."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from .._kube.objects import DaemonSet
from .supply.plugins import kind_of_daemonset

DRIVER_SELECTOR = "app.kubernetes.io/component=nvidia-driver"
DEFAULT_DRIVER = "default"  # the name of the NVIDIADriver that the chart creates


class Operand(str, Enum):
    """A component of the GPU stack. The value is the suffix of its `nvidia.com/gpu.deploy.` label, if it has one."""

    NFD_WORKER = "nfd-worker"
    DRIVER = "driver"
    TOOLKIT = "container-toolkit"
    PLUGIN = "device-plugin"
    GFD = "gpu-feature-discovery"
    MIG_MANAGER = "mig-manager"
    VALIDATOR = "operator-validator"
    DRA_PLUGIN = "dra-driver"
    VFIO_MANAGER = "vfio-manager"
    VGPU_MANAGER = "vgpu-manager"
    VGPU_DEVICE_MANAGER = "vgpu-device-manager"
    SANDBOX_PLUGIN = "sandbox-device-plugin"
    KATA_PLUGIN = "kata-sandbox-device-plugin"
    SANDBOX_VALIDATOR = "sandbox-validator"
    OTHER = "other"


SETTINGS_KEY = {
    Operand.DRIVER: "driver",
    Operand.TOOLKIT: "toolkit",
    Operand.PLUGIN: "devicePlugin",
    Operand.GFD: "gfd",
    Operand.MIG_MANAGER: "migManager",
    Operand.VALIDATOR: "validator",
}
BY_APP = {
    "nvidia-container-toolkit-daemonset": Operand.TOOLKIT,
    "nvidia-device-plugin-daemonset": Operand.PLUGIN,
    "gpu-feature-discovery": Operand.GFD,
    "nvidia-mig-manager": Operand.MIG_MANAGER,
    "nvidia-operator-validator": Operand.VALIDATOR,
    "nvidia-dra-driver-kubelet-plugin": Operand.DRA_PLUGIN,
    "nvidia-vfio-manager": Operand.VFIO_MANAGER,
    "nvidia-vgpu-manager-daemonset": Operand.VGPU_MANAGER,
    "nvidia-vgpu-device-manager": Operand.VGPU_DEVICE_MANAGER,
    "nvidia-sandbox-device-plugin-daemonset": Operand.SANDBOX_PLUGIN,
    "nvidia-kata-sandbox-device-plugin-daemonset": Operand.KATA_PLUGIN,
    "nvidia-sandbox-validator": Operand.SANDBOX_VALIDATOR,
    "nvidia-cc-manager": Operand.OTHER,
    "nvidia-kata-manager": Operand.OTHER,
    "nvidia-device-plugin-mps-control-daemon": Operand.OTHER,
    "nvidia-dcgm": Operand.OTHER,
    "nvidia-dcgm-exporter": Operand.OTHER,
    "nvidia-dcgm-dra": Operand.OTHER,
    "nvidia-dcgm-exporter-dra": Operand.OTHER,
    "nvidia-node-status-exporter": Operand.OTHER,
    "nvidia-cuda-validator": Operand.OTHER,
    "nvidia-device-plugin-validator": Operand.OTHER,
}


def operand_of(pod_labels: Mapping[str, str]) -> Operand | None:
    if pod_labels.get("app.kubernetes.io/component") == "nvidia-driver":
        return Operand.DRIVER
    if pod_labels.get("app.kubernetes.io/component") == "nvidia-vgpu-host-manager":  # from an NVIDIADriver
        return Operand.VGPU_MANAGER
    if pod_labels.get("app.kubernetes.io/name") == "node-feature-discovery" and pod_labels.get("role") == "worker":
        return Operand.NFD_WORKER
    app = pod_labels.get("app") or pod_labels.get("name", "")  # the managers for virtual machines have only `name`
    return Operand.NFD_WORKER if app == "nfd-worker" else BY_APP.get(app)


def is_operator_pod(pod_labels: Mapping[str, str]) -> bool:
    return pod_labels.get("app") == "gpu-operator"


def is_operator_owned(daemonset: DaemonSet) -> bool:
    return daemonset.controller in ("ClusterPolicy", "GPUCluster", "NVIDIADriver")


def is_of_own_driver_object(daemonset: DaemonSet) -> bool:
    """Return whether an NVIDIADriver other than the chart's default owns the DaemonSet.

    The chart's `driver` values do not apply to such a DaemonSet.
    """
    return daemonset.controller == "NVIDIADriver" and daemonset.controller_name != DEFAULT_DRIVER


def is_essential(daemonset: DaemonSet) -> bool:
    """Return whether a node loses its GPUs if this DaemonSet cannot run there."""
    is_operand = is_operator_owned(daemonset) or operand_of(daemonset.pod_labels) is not None
    return is_operand or kind_of_daemonset(daemonset) is not None
