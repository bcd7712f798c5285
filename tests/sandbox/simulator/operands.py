"""The operands, the parts that all their DaemonSets share, and those that the operator makes from a ClusterPolicy."""

import hashlib
import json
from dataclasses import dataclass

from .config_manager import MOUNT_PATH, MPS_CAPABLE
from .other_stacks import WORKLOAD_CONFIG
from .world import DEPLOY

NFD = "feature.node.kubernetes.io/"
PRESENT = "nvidia.com/gpu.present"
DEFAULT_TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
DEFAULT_MIG_FILE = "default-mig-parted-config"
MIG_FOLDER = "/mig-parted-config"
OPERATOR_IMAGE = "registry.example/nvidia/gpu-operator:1"
PART_OF = "app.kubernetes.io/part-of"  # the operator ignores this label in its settings


@dataclass(frozen=True)
class Operand:
    app: str
    deploy: str
    settings: str  # its key in the ClusterPolicy
    container: str
    init: tuple[str, ...] = ("toolkit-validation",)


VALIDATIONS = ("driver-validation", "toolkit-validation", "cuda-validation", "plugin-validation")
DRIVER = Operand("nvidia-driver-daemonset", "driver", "driver", "nvidia-driver-ctr", ("k8s-driver-manager",))
OPERANDS = [
    DRIVER,
    Operand(
        "nvidia-container-toolkit-daemonset",
        "container-toolkit",
        "toolkit",
        "nvidia-container-toolkit-ctr",
        ("driver-validation",),
    ),
    Operand("nvidia-operator-validator", "operator-validator", "validator", "nvidia-operator-validator", VALIDATIONS),
    Operand("nvidia-device-plugin-daemonset", "device-plugin", "devicePlugin", "nvidia-device-plugin"),
    Operand("gpu-feature-discovery", "gpu-feature-discovery", "gfd", "gpu-feature-discovery"),
    Operand("nvidia-dcgm-exporter", "dcgm-exporter", "dcgmExporter", "nvidia-dcgm-exporter"),
    Operand("nvidia-mig-manager", "mig-manager", "migManager", "nvidia-mig-manager"),
]
MPS_DAEMON = Operand(
    "nvidia-device-plugin-mps-control-daemon", "device-plugin", "devicePlugin", "mps-control-daemon-ctr"
)
DRA_PLUGIN = Operand("nvidia-dra-driver-kubelet-plugin", "dra-driver", "draDriver", "gpus", ("driver-validation",))
DRA_VALIDATOR = Operand(
    "nvidia-operator-validator", "dra-validator", "draDriver", "nvidia-dra-validator", ("gpu-validation",)
)
DRA_EXPORTER = Operand("nvidia-dcgm-exporter-dra", "dcgm-exporter-dra", "dcgmExporter", "nvidia-dcgm-exporter-dra", ())
DRA_OPERANDS = [DRA_PLUGIN, DRA_VALIDATOR, DRA_EXPORTER]


def _for_virtual_machines(app, deploy, settings):
    return Operand(app, deploy, settings, f"nvidia-{deploy}-ctr", ())


VM_VALIDATOR = _for_virtual_machines("nvidia-sandbox-validator", "sandbox-validator", "validator")
VM_PLUGINS = {
    "kubevirt": _for_virtual_machines(
        "nvidia-sandbox-device-plugin-daemonset", "sandbox-device-plugin", "sandboxDevicePlugin"
    ),
    "kata": _for_virtual_machines(
        "nvidia-kata-sandbox-device-plugin-daemonset", "kata-sandbox-device-plugin", "kataSandboxDevicePlugin"
    ),
}
VM_MANAGERS = {
    "vm-passthrough": [_for_virtual_machines("nvidia-vfio-manager", "vfio-manager", "vfioManager")],
    "vm-vgpu": [
        _for_virtual_machines("nvidia-vgpu-manager-daemonset", "vgpu-manager", "vgpuManager"),
        _for_virtual_machines("nvidia-vgpu-device-manager", "vgpu-device-manager", "vgpuDeviceManager"),
    ],
}


def by_workload(spec):
    """The operands of each kind of node that a ClusterPolicy's spec knows."""
    found, sandbox = {"container": [*OPERANDS, MPS_DAEMON]}, spec.get("sandboxWorkloads", {})
    if sandbox.get("enabled"):
        found |= {kind: [*own, VM_VALIDATOR, VM_PLUGINS[sandbox["mode"]]] for kind, own in VM_MANAGERS.items()}
    return found


def for_node(spec, labels):
    """The operands whose deploy labels a ClusterPolicy gives to a node, whether or not they are enabled."""
    kinds, sandbox = by_workload(spec), spec.get("sandboxWorkloads", {})
    default = sandbox["defaultWorkload"] if sandbox.get("enabled") else "container"
    return kinds.get(labels.get(WORKLOAD_CONFIG), kinds[default])


def is_enabled(operand, spec):
    return spec.get(operand.settings, {}).get("enabled", True)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def variables(values):
    return [{"name": name, "value": value} for name, value in values.items()]


def owner_reference(owner):
    identity = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}


def daemonset(owner, name, labels, common, pod, strategy):
    """`common` has the settings that all of the owner's DaemonSets share."""
    labels = {key: value for key, value in common.get("labels", {}).items() if key != PART_OF} | labels
    pod = {
        "priorityClassName": common.get("priorityClassName", "system-node-critical"),
        "tolerations": common.get("tolerations") or DEFAULT_TOLERATIONS,
        **pod,
    }
    return {
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner_reference(owner)]},
        "spec": {
            "selector": {"matchLabels": {"app": labels["app"]}},
            "updateStrategy": strategy,
            "template": {"metadata": {"labels": labels, "annotations": common.get("annotations", {})}, "spec": pod},
        },
    }


def pod_of(operand, settings):
    main = {
        "name": operand.container,
        "image": f"registry.example/nvidia/{operand.app}:{settings.get('version', 1)}",
        "env": list(settings.get("env", [])),
        "resources": settings.get("resources", {}),
    }
    return {
        "nodeSelector": {DEPLOY + operand.deploy: "true"},
        "initContainers": [{"name": name, "image": OPERATOR_IMAGE} for name in operand.init],
        "containers": [main],
    }


def render(operand, policy):
    spec = policy["spec"]
    settings = spec.get(operand.settings, {})
    pod = pod_of(operand, settings)
    if not spec["devicePlugin"].get("enabled", True):
        pod["initContainers"] = [each for each in pod["initContainers"] if each["name"] != "plugin-validation"]
    if operand is MPS_DAEMON:
        pod["nodeSelector"][MPS_CAPABLE] = "true"
    if operand.deploy in ("device-plugin", "gpu-feature-discovery"):
        pod["containers"][0]["env"][:0] = variables({"MIG_STRATEGY": spec["mig"]["strategy"]})
        _add_config_manager(pod, spec["devicePlugin"].get("config", {}))
    if operand.deploy == "mig-manager":
        _add_mig_file(pod, settings["config"].get("name"))
    return daemonset(policy, operand.app, {"app": operand.app}, spec["daemonsets"], pod, {"type": "RollingUpdate"})


def _add_config_manager(pod, config):
    """The ConfigMap's name and the default key are in the template, so a change of either restarts every such pod."""
    if not (name := config.get("name")):
        return
    main = pod["containers"][0]
    main["volumeMounts"] = [{"name": name, "mountPath": MOUNT_PATH}]
    manager = {
        "image": main["image"],
        "env": variables({"DEFAULT_CONFIG": config.get("default", "")}),
        "volumeMounts": main["volumeMounts"],
    }
    pod["initContainers"].append({"name": "config-manager-init", **manager})
    pod["containers"].append({"name": "config-manager", **manager})
    pod["volumes"] = [{"name": name, "configMap": {"name": name}}]


def _add_mig_file(pod, name):
    own, stock = (
        {"CONFIG_FILE": f"{MIG_FOLDER}/config.yaml"},
        {"DEFAULT_CONFIG_FILE": f"{MIG_FOLDER}/config-default.yaml"},
    )
    pod["containers"][0]["env"][:0] = variables(own if name else stock)
    pod["volumes"] = [{"name": "config", "configMap": {"name": name or DEFAULT_MIG_FILE}}]
