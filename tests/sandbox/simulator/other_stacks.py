"""Other ways in which GPUs reach pods: third parties' device plugins, KAI's fractions, and virtual machines."""

import json
import math
from collections import defaultdict

from .world import forever, has_ended, labels_of, sleep, until

THIRD_PARTY_PLUGIN = "third-party-device-plugin"
WORKLOAD_CONFIG, VGPU_CONFIG = "nvidia.com/gpu.workload.config", "nvidia.com/vgpu.config"
KAI_NAMESPACE, KAI_GROUP, KAI_BINDER = "kai-resource-reservation", "runai-gpu-group", "kai-binder"
PCI_NAMES = {
    "NVIDIA-L4": "AD104GL_L4",
    "NVIDIA-A100-SXM4-40GB": "GA100_A100_SXM4_40GB",
    "NVIDIA-H100-80GB-HBM3": "GH100_H100_SXM5_80GB",
    "NVIDIA-B200": "GB100_B200",
}


def run_third_party_plugin(container):
    """Offer PER_GPU for each GPU while a driver runs. The driver manager knows nothing of this plugin."""
    machine = container.machine
    yield from until(lambda: "driver-ctr" in machine.ready_files)
    if annotation := container.env.get("ANNOTATION"):
        registered = json.dumps([{"id": f"GPU-{index}", "health": True} for index in range(len(machine.gpus))])
        container.host.patch({"metadata": {"annotations": {annotation: registered}}})
    per_gpu = json.loads(container.env["PER_GPU"])
    yield from _offer(container, per_gpu, until(lambda: "driver-ctr" not in machine.ready_files))
    container.log("failed to initialize NVML")
    return 1


def run_kubevirt_plugin(container):
    """A resource is named after the GPU's model, or after the vGPU type in the node's label, such as L4-12Q."""
    model, labels = container.machine.model, container.host.labels
    if labels.get(WORKLOAD_CONFIG) == "vm-vgpu":
        gigabytes = int(labels[VGPU_CONFIG].rpartition("-")[2][:-1])
        per_gpu = {f"nvidia.com/NVIDIA_{labels[VGPU_CONFIG]}": math.ceil(model.memory_mib / 1000) // gigabytes}
    else:
        per_gpu = {f"nvidia.com/{PCI_NAMES[model.product]}": 1}
    yield from _offer(container, per_gpu, forever())


def run_kata_plugin(container):
    yield from _offer(container, {"nvidia.com/pgpu": 1}, forever())


def _offer(container, per_gpu, wait):
    machine = container.machine
    yield from sleep(container.delays.plugin_start)
    machine.devices = {name: count * len(machine.gpus) for name, count in per_gpu.items()}
    try:
        yield from wait
    finally:
        machine.devices = {}


def run_kai_binder(container):
    """Keep a reservation pod for each group of pods that share a GPU, and delete those whose reservation has gone."""
    world, served = container.host.world, set()
    while True:
        for (node, group), (users, reservations) in _kai_groups(world).items():
            if reservations and users:
                served |= {pod["metadata"]["uid"] for pod in users}
            elif doomed := reservations + [pod for pod in users if pod["metadata"]["uid"] in served]:
                for pod in doomed:
                    world.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])
            else:
                world.api.create("pods", _reservation(node, group), KAI_NAMESPACE, ignore=[409])
        yield


def _kai_groups(world):
    groups = defaultdict(lambda: ([], []))
    for pod in world.pods.all():
        is_live = "nodeName" in pod["spec"] and not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]
        if is_live and (group := labels_of(pod).get(KAI_GROUP)):
            users, reservations = groups[pod["spec"]["nodeName"], group]
            (reservations if pod["metadata"]["namespace"] == KAI_NAMESPACE else users).append(pod)
    return groups


def _reservation(node, group):
    container = {"name": "resource-reservation", "image": "kai:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    return {
        "metadata": {
            "name": f"gpu-reservation-{node}-{group}",
            "labels": {"app": KAI_NAMESPACE, KAI_GROUP: group},
            "annotations": {"karpenter.sh/do-not-disrupt": "true"},
        },
        "spec": {"nodeName": node, "containers": [container]},
    }
