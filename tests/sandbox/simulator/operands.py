"""The DaemonSets that the operator makes from a ClusterPolicy or a GPUCluster, apart from the driver's."""

import hashlib
import json
from dataclasses import dataclass

from .world import DEPLOY

NFD = "feature.node.kubernetes.io/"
PRESENT = "nvidia.com/gpu.present"
DEFAULT_TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
DEFAULT_MIG_FILE = "default-mig-parted-config"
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
DRA_OPERANDS = [
    Operand("nvidia-dra-driver-kubelet-plugin", "dra-driver", "draDriver", "gpus", ()),
    Operand("nvidia-operator-validator", "dra-validator", "draDriver", "dra-validator", ()),
]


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


def render(operand, policy):
    spec = policy["spec"]
    settings = spec.get(operand.settings, {})
    env, config_map = _configuration(operand, spec)
    main = {
        "name": operand.container,
        "image": f"registry.example/nvidia/{operand.app}:{settings.get('version', 1)}",
        "env": variables(env) + settings.get("env", []),
        "resources": settings.get("resources", {}),
    }
    pod = {
        "nodeSelector": {DEPLOY + operand.deploy: "true"},
        "initContainers": [{"name": name, "image": OPERATOR_IMAGE} for name in operand.init],
        "containers": [main],
        "volumes": [{"name": "config", "configMap": {"name": config_map}}] if config_map else [],
    }
    return daemonset(policy, operand.app, {"app": operand.app}, spec["daemonsets"], pod, {"type": "RollingUpdate"})


def _configuration(operand, spec):
    """An operand's environment, and the ConfigMap that it mounts."""
    if operand.deploy in ("device-plugin", "gpu-feature-discovery"):
        config = spec["devicePlugin"].get("config", {})
        return {"MIG_STRATEGY": spec["mig"]["strategy"], "DEFAULT_CONFIG": config.get("default", "")}, config.get(
            "name"
        )
    if operand.deploy != "mig-manager":
        return {}, None
    if name := spec["migManager"]["config"].get("name"):
        return {"CONFIG_FILE": "/mig-parted-config/config.yaml"}, name
    return {"DEFAULT_CONFIG_FILE": "/mig-parted-config/config-default.yaml"}, DEFAULT_MIG_FILE
