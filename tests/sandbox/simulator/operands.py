"""The DaemonSets that the operator makes from a ClusterPolicy."""

import hashlib
import json
from dataclasses import dataclass

from .world import DEPLOY

DEFAULT_TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
DEFAULT_MIG_FILE = "default-mig-parted-config"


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


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def render(operand, policy, system):
    spec = policy["spec"]
    settings, common = spec.get(operand.settings, {}), spec["daemonsets"]
    labels = {"app": operand.app, **common.get("labels", {})}
    main = {"name": operand.container, "image": f"registry.example/nvidia/{operand.app}:{settings.get('version', 1)}"}
    init = [{"name": name, "image": "registry.example/nvidia/gpu-operator:1"} for name in operand.init]
    env, config_map = _configuration(operand, spec)
    if operand is DRIVER:
        labels["app.kubernetes.io/component"] = "nvidia-driver"
        main["image"] = f"{settings['repository']}/driver:{settings['version']}-{system}"
        main["startupProbe"] = {"exec": {"command": ["nvidia-smi"]}, **settings["startupProbe"]}
        env = {"DRIVER_CONFIG_DIGEST": digest([main["image"], settings.get("env")])}
    for container in [main, *init] if operand is DRIVER else [main]:
        container["env"] = [{"name": name, "value": value} for name, value in env.items()] + settings.get("env", [])
        container["resources"] = settings.get("resources", {})
    pod = {
        "nodeSelector": {DEPLOY + operand.deploy: "true"},
        "priorityClassName": common["priorityClassName"],
        "tolerations": common.get("tolerations") or DEFAULT_TOLERATIONS,
        "initContainers": init,
        "containers": [main],
        "volumes": [{"name": "config", "configMap": {"name": config_map}}] if config_map else [],
    }
    owner = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "controller": True}
    owner |= {field: policy["metadata"][field] for field in ("name", "uid")}
    return {
        "metadata": {"name": operand.app, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "selector": {"matchLabels": {"app": operand.app}},
            "updateStrategy": {"type": "OnDelete" if operand is DRIVER else "RollingUpdate"},
            "template": {"metadata": {"labels": labels, "annotations": common.get("annotations", {})}, "spec": pod},
        },
    }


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
