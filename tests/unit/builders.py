"""Objects for the pure code, parsed from JSON shaped like the API's."""

from dataclasses import replace

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.fleet import GpuNode
from plugins.module_utils._gpu.operator import ConfigFiles, Operator
from plugins.module_utils._kube.objects import parse_daemonset, parse_node
from plugins.module_utils._kube.pods import parse_pod

NOW = 1_800_000_000
LONG_AGO = format_timestamp(NOW - 86400)
H100 = "NVIDIA-H100-80GB-HBM3"
APPS = {
    "driver": "nvidia-driver-daemonset",
    "container-toolkit": "nvidia-container-toolkit-daemonset",
    "device-plugin": "nvidia-device-plugin-daemonset",
    "gpu-feature-discovery": "gpu-feature-discovery",
    "mig-manager": "nvidia-mig-manager",
    "operator-validator": "nvidia-operator-validator",
}


def node(name="n", labels=None, annotations=None, offers=None, capacity=None, ready=True, **spec):
    offers = {"nvidia.com/gpu": 2} if offers is None else offers
    return parse_node(
        {
            "metadata": {"name": name, "labels": labels, "annotations": annotations, "creationTimestamp": LONG_AGO},
            "spec": spec,
            "status": {
                "conditions": [{"type": "Ready", "status": str(ready)}],
                "allocatable": offers,
                "capacity": capacity or offers,
            },
        }
    )


def pod(name="p", owner="ReplicaSet", gpus=1, meta=None, status=None, **spec):
    owners = [{"kind": owner, "controller": True}] if owner else []
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    return parse_pod(
        {
            "metadata": {"name": name, "namespace": "ns", "ownerReferences": owners, "creationTimestamp": LONG_AGO}
            | (meta or {}),
            "spec": {"containers": [container], **spec},
            "status": {"phase": "Running"} | (status or {}),
        }
    )


def daemonset(image, labels=None, container="main", namespace="ns"):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": container, "image": image}]}}
    return parse_daemonset({"metadata": {"name": "d", "namespace": namespace}, "spec": {"template": template}})


def operand(kind, ready=True, since=LONG_AGO, container=None, **meta):
    labels = {"app": APPS[kind]} | ({"app.kubernetes.io/component": "nvidia-driver"} if kind == "driver" else {})
    status = {
        "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": since}],
        "containerStatuses": [{"name": "main", "ready": ready, **(container or {})}],
    }
    return pod(kind, "DaemonSet", 0, {"labels": labels, "creationTimestamp": since, **meta}, status)


def driver_pod(ready, state):
    found = operand("driver", ready, container={"state": state})
    return replace(found, containers=[found.containers[0]._replace(name="nvidia-driver-ctr")])


def gpu_node(product=H100, count=2, strategy="mixed", labels=None, pods=None, files=None, spec=None, **node_fields):
    """A working node. `pods` replaces operands by kind, and None removes one."""
    labels = {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.product": product,
        "nvidia.com/gpu.count": str(count),
        "nvidia.com/mig.capable": "true",
        "nvidia.com/mig.config": "all-disabled",
        **{f"nvidia.com/gpu.deploy.{kind}": "true" for kind in APPS},
        **(labels or {}),
    }
    running = {kind: operand(kind) for kind in APPS} | (pods or {})
    config_maps = {name: ConfigFiles(data) for name, data in (files or {}).items()}
    operator = Operator("gpu-operator", {"mig": {"strategy": strategy}, **(spec or {})}, config_maps=config_maps)
    labels = {key: value for key, value in labels.items() if value is not None}
    return GpuNode(node(labels=labels, **node_fields), list(filter(None, running.values())), operator, NOW)
