"""What people and other tools do to a cluster while a run is under way, and what they read afterwards."""

import json

from tests.sandbox.cluster import NAMESPACE
from tests.sandbox.waiting import wait_until

BAD_DRIVER = "999.0.1"  # it has no image


def annotate(cluster, name, annotations, resource="nodes", namespace=None):
    cluster.api.patch(resource, name, {"metadata": {"annotations": annotations}}, namespace)


def uncordon(cluster, name):
    cluster.api.patch("nodes", name, {"spec": {"unschedulable": False}})


def finish_job(cluster, name):
    cluster.api.patch("pods", f"{name}/status", {"status": {"phase": "Succeeded"}}, "default")


def delete_operand(cluster, node, app="nvidia-driver-daemonset"):
    """Delete the node's pod of this operand, and wait until it has gone."""
    name = cluster.operand(node, app)["metadata"]["name"]
    cluster.api.delete("pods", name, NAMESPACE)
    wait_until(lambda: name not in [pod["metadata"]["name"] for pod in cluster.pods(node)], f"{name} to go")


def annotations(cluster, name):
    """Return the node's annotations, without the one that the controller manager adds whenever it gets to it."""
    found = cluster.node(name)["metadata"].get("annotations", {})
    return {key: value for key, value in found.items() if key != "node.alpha.kubernetes.io/ttl"}


def failures(cluster):
    """Return the entries of the ledger."""
    ledgers = cluster.api.list("configmaps", "gpuops-fleet", fieldSelector="metadata.name=failures")
    return [entry for ledger in ledgers for entry in json.loads(ledger["data"]["failures.json"])["failures"]]


def evictions(audit):
    """Return the name of the pod in each request for an eviction."""
    return [write.name for write in audit.writes() if "/eviction" in write.uri]
