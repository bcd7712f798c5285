"""The DaemonSets that the operator makes from a ClusterPolicy, a GPUCluster or an NVIDIADriver."""

import hashlib
import json
from dataclasses import dataclass, replace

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
DRA_OPERANDS = [
    Operand("nvidia-dra-driver-kubelet-plugin", "dra-driver", "draDriver", "gpus", ()),
    Operand("nvidia-operator-validator", "dra-validator", "draDriver", "dra-validator", ()),
]
OWNER = "nvidia.com/gpu-operator.driver.owner"
OS_LABELS = [f"feature.node.kubernetes.io/system-os_release.{field}" for field in ("ID", "VERSION_ID")]
IS_DRIVER = {"app.kubernetes.io/component": "nvidia-driver"}
ONE_DRIVER_POD = {"labelSelector": {"matchLabels": IS_DRIVER}, "topologyKey": "kubernetes.io/hostname"}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def render_for_object(driver, machine):
    """The DaemonSet of an NVIDIADriver. Its pod waits until the node's earlier driver pod has gone."""
    name = f"nvidia-gpu-driver-{''.join(machine.os)}-{digest(driver['metadata']['uid'])[:10]}"
    common = {"priorityClassName": "system-node-critical", **driver["spec"]}
    common["tolerations"] = DEFAULT_TOLERATIONS + driver["spec"].get("tolerations", [])
    settings = {
        "startupProbe": {"initialDelaySeconds": 60, "periodSeconds": 10, "failureThreshold": 120},
        **driver["spec"],
    }
    daemonset = render(
        replace(DRIVER, app=name), {**driver, "spec": {"driver": settings, "daemonsets": common}}, machine
    )
    pod = daemonset["spec"]["template"]["spec"]
    pod["nodeSelector"] |= {OWNER: driver["metadata"]["name"], **dict(zip(OS_LABELS, machine.os, strict=True))}
    pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [ONE_DRIVER_POD]}}
    return daemonset


def render(operand, policy, machine):
    spec, is_driver = policy["spec"], operand.deploy == "driver"
    settings, common = spec.get(operand.settings, {}), spec["daemonsets"]
    system = (f"{machine.kernel}-" if settings.get("usePrecompiled") else "") + "".join(machine.os)
    operand = replace(operand, app=f"{operand.app}-{system}") if settings.get("usePrecompiled") else operand
    labels = {key: value for key, value in common.get("labels", {}).items() if key != "app.kubernetes.io/part-of"}
    labels["app"] = operand.app
    main = {"name": operand.container, "image": f"registry.example/nvidia/{operand.app}:{settings.get('version', 1)}"}
    init = [{"name": name, "image": "registry.example/nvidia/gpu-operator:1"} for name in operand.init]
    env, config_map = _configuration(operand, spec)
    if is_driver:
        labels |= {**IS_DRIVER, "nvidia.com/precompiled": json.dumps(bool(settings.get("usePrecompiled")))}
        main["image"] = f"{settings['repository']}/{settings['image']}:{settings['version']}-{system}"
        main["startupProbe"] = {"exec": {"command": ["nvidia-smi"]}, **settings["startupProbe"]}
        env = {"DRIVER_CONFIG_DIGEST": digest([main["image"], settings.get("env")])}
    for container in [main, *init] if is_driver else [main]:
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
    owner = {"apiVersion": policy["apiVersion"], "kind": policy["kind"], "controller": True}
    owner |= {field: policy["metadata"][field] for field in ("name", "uid")}
    return {
        "metadata": {"name": operand.app, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "selector": {"matchLabels": {"app": operand.app}},
            "updateStrategy": {"type": "OnDelete" if is_driver else "RollingUpdate"},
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
