"""Small clusters that several test files start from."""

import json

from tests.sandbox.cluster import NAMESPACE, VALUES
from tests.sandbox.waiting import wait_until

NEW_DRIVER = "580.126.20"
RECORD = "gpuops.fleet/rollout"
ROLL = {"allow_driver_restart": True}


def working_nodes(cluster, count, model="L4", **values):
    names = [f"gpu-{number}" for number in range(1, count + 1)]
    for name in names:
        cluster.add_node(name, model)
    cluster.install_operator({**VALUES, **values})
    return names


def outdated_nodes(cluster, count, version=NEW_DRIVER):
    names = working_nodes(cluster, count)
    cluster.change_policy({"driver": {"version": version}})
    return names


def on(node):
    return {"kubernetes.io/hostname": node}


def record(cluster, name):
    text = cluster.node(name)["metadata"].get("annotations", {}).get(RECORD)
    return json.loads(text) if text else None


def leftovers(cluster):
    """Whatever a finished run should not leave behind."""
    records = [
        node["metadata"]["name"] for node in cluster.api.list("nodes") if record(cluster, node["metadata"]["name"])
    ]
    return records + [lease["metadata"]["name"] for lease in cluster.api.list("leases", "gpuops-fleet")]


def expire_leases(cluster):
    for lease in cluster.api.list("leases", "gpuops-fleet"):
        long_ago = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        cluster.api.patch("leases", lease["metadata"]["name"], long_ago, "gpuops-fleet", ignore=[404])


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def bare_gpu_pod(cluster, name, node, **spec):
    container = {"name": "main", "image": "work:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    pod = {
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": [container], **spec},
    }
    cluster.api.create("pods", pod, "default")
    return wait_until(lambda: cluster.workload_pods(name), name)


def age_plugin(cluster, node):
    """As if the device plugin had been Ready for a long time, so that what it offers is all that it will."""
    name = cluster.operand(node, "nvidia-device-plugin-daemonset")["metadata"]["name"]
    status = {"status": {"conditions": [{"type": "Ready", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}
    cluster.api.patch("pods", f"{name}/status", status, NAMESPACE, kind="strategic-merge")
