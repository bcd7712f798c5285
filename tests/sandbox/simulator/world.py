"""What every simulated program can see and do."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..api import Cache
from ..claims import GPU_DRIVER
from ..hardware import FAULTS_ANNOTATION

DEPLOY = "nvidia.com/gpu.deploy."
GPU_VENDORS = ("nvidia.com/", "volcano.sh/", "vendor.example/")  # whose resources stand for a GPU here


@dataclass
class Delays:
    """Seconds. Work is quick by default; timeouts and refresh periods have their real length."""

    operator_reconcile: float = 0.2
    driver_build: float = 0.5
    mig_apply: float = 0.3
    plugin_start: float = 0.2
    feature_discovery: float = 0.3
    pod_shutdown: float = 0.1
    reboot: float = 0.5
    fault_return: float = 0  # from the plugin's start to the XID of a fault that a remedy did not cure
    gpu_test: float = 0.2
    crash_backoff: float = 1.0
    operand_shutdown_timeout: float = 300
    capacity_linger: float = 300
    slice_linger: float = 30
    volume_refresh: float = 60


def timestamp(ago=0):
    return (datetime.now(UTC) - timedelta(seconds=ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def labels_of(item):
    return item["metadata"].get("labels", {})


def is_driver(item):
    return labels_of(item).get("app.kubernetes.io/component") == "nvidia-driver"


def is_ready(pod):
    conditions = pod.get("status", {}).get("conditions", [])
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def uses_gpu(pod):
    limits = [container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"]]
    return any(name.startswith(("nvidia.com/gpu", "nvidia.com/mig-")) for limit in limits for name in limit)


def uses_gpu_unseen(pod):
    """Whether it holds the driver open in a way that NVIDIA's managers do not look for, and so do not evict."""
    limits = [name for container in pod["spec"]["containers"] for name in container["resources"].get("limits", {})]
    is_fraction = "gpu-fraction" in pod["metadata"].get("annotations", {})
    return is_fraction or any(name.startswith(GPU_VENDORS) for name in limits)


def sleep(seconds):
    yield from until(lambda: False, seconds)


def until(condition, timeout=float("inf")):
    """Programs are generators that the simulator steps in turn, so every wait is a `yield from`."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        yield
    return True


def forever():
    yield from until(lambda: False)


class World:
    def __init__(self, api):
        self.api = api
        self.delays = Delays()
        self.machines = {}
        self.test_runs, self.failing_drivers = [], set()  # see gpu_tests.py
        self._caches = []
        self.nodes, self.pods, self.config_maps = self._follow("nodes", "pods", "configmaps")
        [self.claims] = self._follow("resourceclaims")
        self.daemonsets, self.revisions = self._follow("daemonsets", "controllerrevisions")
        self.policies, self.gpu_clusters, self.drivers = self._follow("clusterpolicies", "gpuclusters", "nvidiadrivers")

    def _follow(self, *resources):
        self._caches += (caches := [Cache(self.api, resource) for resource in resources])
        return caches

    def close(self):
        for cache in self._caches:
            cache.close()

    def claims_of(self, pod):
        """None stands for a claim that has not been seen yet."""
        made = {each["name"]: each.get("resourceClaimName") for each in pod["status"].get("resourceClaimStatuses", [])}
        names = [
            each.get("resourceClaimName") or made.get(each["name"]) for each in pod["spec"].get("resourceClaims", [])
        ]
        return [self.claims.get(name, pod["metadata"]["namespace"]) for name in names]

    def allocations(self, pod):
        """The devices that the scheduler has given to the pod's claims."""
        allocated = (claim.get("status", {}).get("allocation") for claim in self.claims_of(pod) if claim)
        return [result for allocation in allocated if allocation for result in allocation["devices"]["results"]]

    def host(self, name):
        return Host(self, name)


class Host:
    """One node, as the programs on it see it."""

    def __init__(self, world, name):
        self.world, self.name, self.machine = world, name, world.machines[name]

    @property
    def node(self):
        return self.world.nodes.get(self.name) or {"metadata": {}, "spec": {}}

    @property
    def labels(self):
        return labels_of(self.node)

    @property
    def annotations(self):
        return self.node["metadata"].get("annotations", {})

    @property
    def cordoned(self):
        return self.node["spec"].get("unschedulable", False)

    def has(self, fault):
        return fault in self.annotations.get(FAULTS_ANNOTATION, "").split(",")

    def patch(self, body):
        self.world.nodes.refresh(self.world.api.patch("nodes", self.name, body, ignore=[404, 409]))

    def label(self, labels):
        if changes := {key: value for key, value in labels.items() if self.labels.get(key) != value}:
            self.patch({"metadata": {"labels": changes}})

    def cordon(self, unschedulable):
        self.patch({"spec": {"unschedulable": unschedulable}})

    def pods(self, *apps):
        here = [pod for pod in self.world.pods.all() if pod["spec"].get("nodeName") == self.name]
        return [pod for pod in here if not apps or labels_of(pod).get("app") in apps]

    def driver_pods(self):
        return list(filter(is_driver, self.pods()))

    def active_pods(self):
        return [pod for pod in self.pods() if not has_ended(pod)]

    def gpu_pods(self):
        """Those that ask for a GPU resource, or whose claim has a GPU for more than admin access."""

        def has_claimed_gpu(pod):
            devices = self.world.allocations(pod)
            return any(device["driver"] == GPU_DRIVER and not device.get("adminAccess") for device in devices)

        return [pod for pod in self.active_pods() if uses_gpu(pod) or has_claimed_gpu(pod)]

    def claim_holders(self, driver):
        return [pod for pod in self.active_pods() if any(d["driver"] == driver for d in self.world.allocations(pod))]

    def delete_pods(self, app):
        for pod in self.pods(app):
            meta = pod["metadata"]
            self.world.api.delete("pods", meta["name"], meta["namespace"], preconditions={"uid": meta["uid"]})

    def evict(self, find_pods):
        """Wait until they have all left. Return False if one has no controller, which kubectl refuses too."""
        if any("ownerReferences" not in pod["metadata"] for pod in find_pods()):
            return False
        while pods := find_pods():
            for pod in pods:
                self.world.api.evict(pod)
            yield from until(lambda: not find_pods(), 1)
        return True
