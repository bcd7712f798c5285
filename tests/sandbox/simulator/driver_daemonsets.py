"""The driver's DaemonSets, as the operator makes them from a ClusterPolicy or from an NVIDIADriver."""

import json

from .operands import DEFAULT_TOLERATIONS, DRIVER, NFD, PRESENT, daemonset, digest, variables
from .world import DEPLOY

OWNER = "nvidia.com/gpu-operator.driver.owner"
KERNEL = NFD + "kernel-version.full"
OS_LABELS = [f"{NFD}system-os_release.{field}" for field in ("ID", "VERSION_ID")]
IS_DRIVER = {"app.kubernetes.io/component": "nvidia-driver"}
ONE_DRIVER_POD = {"labelSelector": {"matchLabels": IS_DRIVER}, "topologyKey": "kubernetes.io/hostname"}
DEFAULT_PROBE = {"initialDelaySeconds": 60, "periodSeconds": 10, "failureThreshold": 120}
DEFAULT_MANAGER = "registry.example/nvidia/k8s-driver-manager:v0.12.0"
SIDECARS = {"rdma": "nvidia-peermem-ctr", "gds": "nvidia-fs-ctr", "gdrcopy": "nvidia-gdrcopy-ctr"}


def image_of(settings, otherwise=None):
    """Return the image that the settings name, `otherwise` if they name none, and None if they name a part of one."""
    repository, image, version = (settings.get(field) for field in ("repository", "image", "version"))
    if not repository and not version:
        return image or otherwise
    return f"{repository}/{image}:{version}" if repository and image and version else None


def for_policy(policy, machines, default_image):
    """One DaemonSet for all nodes, made for the first one's system, or one for each kernel if precompiled.

    Those of different kernels have the same `app` label, and so the same selector.
    """
    settings, common = policy["spec"]["driver"], policy["spec"]["daemonsets"]
    image = image_of(settings, default_image)
    if not settings.get("usePrecompiled"):
        return [_render(policy, DRIVER.app, DRIVER.app, image, settings, common, machines[0])]
    return [
        _render(policy, f"{DRIVER.app}-{_system(settings, machine)}", DRIVER.app, image, settings, common, machine)
        for machine in {machine.kernel: machine for machine in machines}.values()
    ]


def for_object(driver, machines):
    """One DaemonSet for each operating system, and for each kernel if precompiled."""
    systems = {_system(driver["spec"], machine): machine for machine in machines}
    return [_render_for_object(driver, machine) for machine in systems.values()]


def _system(settings, machine):
    return (f"{machine.kernel}-" if settings.get("usePrecompiled") else "") + "".join(machine.os)


def _render_for_object(driver, machine):
    """Its pod waits until the node's earlier driver pod has gone."""
    spec, meta, os = driver["spec"], driver["metadata"], "".join(machine.os)
    identity, labels = [meta["uid"]], {**spec.get("labels", {}), "nvidia.com/node.os-version": os}
    if spec.get("usePrecompiled"):
        identity.append(machine.kernel)
        labels["nvidia.com/precompiled.kernel-version"] = machine.kernel
    name = f"nvidia-gpu-driver-{os}-{digest(identity)[:10]}"
    common = {**spec, "labels": labels, "tolerations": DEFAULT_TOLERATIONS + spec.get("tolerations", [])}
    rendered = _render(driver, name, name, image_of(spec), spec, common, machine)
    pod = rendered["spec"]["template"]["spec"]
    pod["nodeSelector"] |= spec.get("nodeSelector", {}) | dict(zip(OS_LABELS, machine.os, strict=True))
    pod["nodeSelector"] |= {OWNER: meta["name"], PRESENT: "true"}
    pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [ONE_DRIVER_POD]}}
    return rendered


def _render(owner, name, app, image, settings, common, machine):
    is_precompiled = bool(settings.get("usePrecompiled"))
    manager = {
        "name": DRIVER.init[0],
        "image": image_of(settings.get("manager", {}), DEFAULT_MANAGER),
        "env": settings.get("manager", {}).get("env", []),
    }
    main = {
        "name": DRIVER.container,
        "image": f"{image}-{_system(settings, machine)}",
        "args": settings.get("args", []),
        "env": variables({"KERNEL_MODULE_TYPE": settings.get("kernelModuleType", "auto")}) + settings.get("env", []),
        "envFrom": [{"secretRef": {"name": settings["secretEnv"]}}] if settings.get("secretEnv") else [],
    }
    sidecars = [
        {"name": sidecar, "image": main["image"]}
        for field, sidecar in SIDECARS.items()
        if settings.get(field, {}).get("enabled")
    ]
    mounted = ["kernelModuleConfig"] + ([] if is_precompiled else ["repoConfig", "certConfig"])
    config_maps = filter(None, (settings.get(field, {}).get("name") for field in mounted))
    volumes = [{"name": config_map, "configMap": {"name": config_map}} for config_map in config_maps]
    # The manager keeps the loaded modules if this is unchanged. The two kinds of owner never agree on it.
    config_digest = variables({"DRIVER_CONFIG_DIGEST": digest([owner["kind"], manager, main, sidecars, volumes])})
    for container in (manager, main):
        container |= {"env": config_digest + container["env"], "resources": settings.get("resources", {})}
    main["startupProbe"] = {"exec": {"command": ["nvidia-smi"]}, **settings.get("startupProbe", DEFAULT_PROBE)}
    pod = {
        "nodeSelector": {DEPLOY + DRIVER.deploy: "true"} | ({KERNEL: machine.kernel} if is_precompiled else {}),
        "hostNetwork": settings.get("hostNetwork", False),
        "imagePullSecrets": [{"name": secret} for secret in settings.get("imagePullSecrets", [])],
        "initContainers": [manager],
        "containers": [main, *sidecars],
        "volumes": volumes,
    }
    labels = {"app": app, **IS_DRIVER, "nvidia.com/precompiled": json.dumps(is_precompiled)}
    return daemonset(owner, name, labels, common, pod, {"type": "OnDelete"})
