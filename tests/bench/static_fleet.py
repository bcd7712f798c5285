"""A large fleet in which nothing moves: copies of four simulated nodes, each with its pods and its ConfigMap."""

import json
import random
import uuid

from tests.sandbox.api import path_of
from tests.sandbox.cluster import NAMESPACE, VALUES
from tests.sandbox.hardware import MODELS
from tests.sandbox.jobs import Jobs
from tests.sandbox.simulator.training import JOB_LABEL
from tests.sandbox.waiting import wait_until

POOLS = 10
PRODUCT = "nvidia.com/gpu.product"
TOLERATIONS = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in ("nvidia.com/gpu", PRODUCT)]
OPERATOR_VALUES = {
    **VALUES,
    "daemonsets": {"tolerations": TOLERATIONS},
    "node-feature-discovery": {"worker": {"tolerations": TOLERATIONS}},
}


def node_name(number):
    return f"gpu-{number:05}"


def pool_name(number):
    return f"pool-{number % POOLS}"


def add_realistic_node(cluster, number, model, **machine):
    """With feature labels and cached images, which make up most of a real node's 10 KB."""
    features = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}": "true" for flag in range(38)}
    cluster.add_node(node_name(number), model, 8, pool_name(number), features, **machine)
    digests = (random.Random(image).randbytes(32).hex() for image in range(16))
    images = [{"names": [f"registry.example/team/image@sha256:{digest}"], "sizeBytes": 2**30} for digest in digests]
    cluster.api.patch("nodes", f"{node_name(number)}/status", {"status": {"images": images}})


class StaticFleet:
    """Copies are made of the bytes in etcd, so they are stored as the API server itself would store them.

    In a `busy` fleet each node has a Job of its own, which uses all its GPUs.
    """

    def __init__(self, cluster, prepare=lambda: None, busy=False):
        self._api, self._store = cluster.api, cluster.sandbox.control_plane.store
        cluster.add_node("cpu")
        for number, model in enumerate(MODELS):
            add_realistic_node(cluster, number, model)
        cluster.install_operator(OPERATOR_VALUES)
        (self._unrelated,) = cluster.run_workload("web", {"kubernetes.io/hostname": node_name(0)}, limits={"cpu": "1m"})
        for name in map(node_name, range(len(MODELS)) if busy else ()):
            Jobs(cluster).run(f"train-{name}", name, gpus=8)
        prepare()
        cluster.sandbox.simulator.freeze()
        cluster.sandbox.control_plane.stop_controllers()
        self._stored = {}
        self._originals = [self._objects_of(cluster, node_name(number)) for number in range(len(MODELS))]
        self.count = len(MODELS)

    def grow(self, count):
        for resource in ("nodes", "pods", "configmaps"):
            self._copy(resource, range(self.count, count))
        self.count = count

    def reset_nodes(self):
        self._copy("nodes", range(self.count))

    def add_unrelated_pods(self, count):
        copies = (self._copy_of("pods", self._unrelated, 0, number % self.count, number) for number in range(count))
        self._write("pods", dict(copies))

    def describe(self):
        def kilobytes(resource):
            items = [item for objects in self._originals for item in objects[resource]]
            return sum(len(json.dumps(item, separators=(",", ":"))) for item in items) / len(items) / 1000

        pods = sum(len(self._originals[number % len(MODELS)]["pods"]) for number in range(self.count))
        return f"{self.count:,} nodes of {kilobytes('nodes'):.1f} KB, {pods:,} pods of {kilobytes('pods'):.1f} KB"

    def _objects_of(self, cluster, name):
        operands = [p for p in cluster.pods(name, NAMESPACE) if p["metadata"]["labels"].get("app") != "gpu-operator"]
        return {
            "nodes": [cluster.node(name)],
            "pods": operands + [pod for pod in cluster.pods(name) if JOB_LABEL in pod["metadata"]["labels"]],
            "configmaps": self._api.list("configmaps", NAMESPACE, labelSelector=f"nvidia.com/node-name={name}"),
        }

    def _copy(self, resource, numbers):
        copies = (
            self._copy_of(resource, item, number % len(MODELS), number, number)
            for number in numbers
            for item in self._originals[number % len(MODELS)][resource]
        )
        self._write(resource, dict(copies))

    def _copy_of(self, resource, item, from_node, to_node, serial):
        """Protobuf counts the length of each string, so every replacement keeps it."""
        meta = item["metadata"]
        folder = "minions" if resource == "nodes" else f"{resource}/{meta['namespace']}"
        key = f"/registry/{folder}/{meta['name']}"
        if key not in self._stored:
            self._stored[key] = self._store.read(key)
        replacements = {node_name(from_node): node_name(to_node), pool_name(from_node): pool_name(to_node)}
        if resource == "pods":
            replacements[meta["name"]] = f"{meta['name'][:-5]}{serial:05}"
        replacements[meta["uid"]] = str(uuid.uuid5(uuid.UUID(meta["uid"]), str(serial)))
        value = self._stored[key]
        for old, new in replacements.items():
            key, value = key.replace(old, new), value.replace(old.encode(), new.encode())
        return key, value

    def _write(self, resource, copies):
        """Return once the API server's cache has taken them in, so that it is idle when the clock starts."""
        if not copies:
            return
        version = self._store.write(copies)
        *namespace, name = next(reversed(copies)).split("/")[3:]

        def is_cached():
            cached = self._api.request("GET", path_of(resource, name, *namespace), ignore=[404], resourceVersion=0)
            return cached and int(cached["metadata"]["resourceVersion"]) >= version

        wait_until(is_cached, f"the copied {resource}")
