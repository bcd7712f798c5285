"""Fleets whose GPUs reach pods in other ways than through the operator's device plugin or DRA.

Each function that installs a stack installs the operator too, for the nodes that have been added before.
"""

import json

from .cluster import OLD_DRIVER, VALUES
from .simulator.operands import DEFAULT_TOLERATIONS, PRESENT, variables
from .simulator.other_stacks import (
    KAI_BINDER,
    KAI_GROUP,
    KAI_NAMESPACE,
    THIRD_PARTY_PLUGIN,
    VGPU_CONFIG,
    WORKLOAD_CONFIG,
)
from .simulator.world import is_ready
from .waiting import wait_until

NO_PLUGIN = {**VALUES, "devicePlugin": {"enabled": False}}
VOLCANO_SHARE = {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 3000}
UNKNOWN_RESOURCE = "vendor.example/accelerator"
PASSTHROUGH = {WORKLOAD_CONFIG: "vm-passthrough"}  # the labels of a node for virtual machines
VGPU = {WORKLOAD_CONFIG: "vm-vgpu", VGPU_CONFIG: "L4-12Q"}


def add_bottlerocket_node(cluster, name, model="L4", **node):
    """Its driver, toolkit and device plugin are on the host, so it offers GPUs with no pod at all."""
    cluster.add_node(name, model, os=("bottlerocket", "1.50.0"), host_driver=OLD_DRIVER, has_host_plugin=True, **node)
    wait_until(lambda: cluster.resources(name), f"the GPUs of {name}")


def install_for_bottlerocket(cluster):
    cluster.install_operator({part: {"enabled": False} for part in ("driver", "toolkit", "devicePlugin")})


def install_hami(cluster):
    for name, machine in cluster.world.machines.items():
        if machine.gpus:
            cluster.api.patch("nodes", name, {"metadata": {"labels": {"gpu": "on"}}})
    labels = {"app.kubernetes.io/component": "hami-device-plugin"}
    per_gpu = {"nvidia.com/gpu": 10}
    _install_plugin(cluster, "hami-device-plugin", labels, per_gpu, "hami.io/node-nvidia-register", {"gpu": "on"})


def install_volcano(cluster):
    per_gpu = {"volcano.sh/vgpu-number": 10, "volcano.sh/vgpu-memory": 23034, "volcano.sh/vgpu-cores": 100}
    name = "volcano-device-plugin"
    _install_plugin(cluster, name, {"name": name}, per_gpu, "volcano.sh/node-vgpu-register")


def install_unknown_vendor(cluster):
    _install_plugin(cluster, "vendor-plugin", {"app": "vendor-plugin"}, {UNKNOWN_RESOURCE: 1})


def install_for_virtual_machines(cluster, mode="kubevirt"):
    """Nodes with the labels PASSTHROUGH or VGPU serve virtual machines, and the others containers. Kata has no vGPU."""
    settings = {"sandboxWorkloads": {"enabled": True, "mode": mode}, "vgpuManager": {"enabled": mode == "kubevirt"}}
    cluster.install_operator(VALUES | settings)


def install_kai(cluster):
    cluster.install_operator()
    cluster.api.create("namespaces", {"metadata": {"name": KAI_NAMESPACE}})
    wait_until(lambda: cluster.api.get("serviceaccounts", "default", KAI_NAMESPACE), "the namespace's account")
    pod = {"tolerations": [{"operator": "Exists"}], "containers": [{"name": KAI_BINDER, "image": "kai:1"}]}
    cluster.api.create("deployments", _workload(KAI_BINDER, {"app": KAI_BINDER}, pod), KAI_NAMESPACE)


def run_kai_fractions(cluster, name, node, replicas=2):
    """Return pods that share one GPU without asking for a resource, and the reservation pod that holds it for them."""
    meta = {"labels": {KAI_GROUP: name}, "annotations": {"gpu-fraction": str(1 / replicas)}}
    users = cluster.run_workload(name, {"kubernetes.io/hostname": node}, replicas, limits={"cpu": "100m"}, meta=meta)

    def reservations():
        return list(filter(is_ready, cluster.api.list("pods", KAI_NAMESPACE, labelSelector=f"{KAI_GROUP}={name}")))

    return users, wait_until(reservations, "the reservation pod")[0]


def _install_plugin(cluster, name, labels, per_gpu, annotation="", selector=None):
    env = variables({"PER_GPU": json.dumps(per_gpu), "ANNOTATION": annotation})
    pod = {
        "nodeSelector": selector or {PRESENT: "true"},
        "tolerations": DEFAULT_TOLERATIONS,
        "containers": [{"name": THIRD_PARTY_PLUGIN, "image": f"registry.example/{name}:1", "env": env}],
    }
    namespace = name.partition("-")[0] + "-system"
    cluster.api.create("namespaces", {"metadata": {"name": namespace}})
    cluster.api.create("daemonsets", _workload(name, labels, pod), namespace)
    cluster.install_operator(NO_PLUGIN)


def _workload(name, labels, pod):
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
