"""A MIG rollout on the whole sandbox, beside the ideal schedule for the times that the nodes took."""

import heapq
import random
import statistics
import threading
import time
from collections import defaultdict

from tests.sandbox.cluster import NAMESPACE, Cluster, gpu_resources
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.simulator.operands import OPERANDS
from tests.sandbox.simulator.world import is_ready, labels_of

from .measure import heading, measure, playbook, require, show, verdict
from .static_fleet import add_realistic_node, node_name

CONFIG, SLICED = "all-1g.10gb", {"nvidia.com/gpu": 56}
AT_ONCE = 10
LOOK_EVERY = 0.05
# The collection does not wait for the metrics exporter.
NEEDED = {operand.app for operand in OPERANDS} - {"nvidia-dcgm-exporter"}


def schedule(durations, slots):
    """How long they take in this order, if a slot is refilled the moment it frees."""
    ends = [0.0] * slots
    for duration in durations:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


class Timeline(threading.Thread):
    """When each node was first seen at each stage, from the cluster's side."""

    def __init__(self, world):
        super().__init__(daemon=True)
        self._world, self.stopped = world, threading.Event()
        self.asked, self.verified, self.released = {}, {}, {}

    def run(self):
        while not self.stopped.wait(LOOK_EVERY):
            now, ready = time.monotonic(), defaultdict(set)
            for pod in self._world.pods.all():
                if pod["metadata"]["namespace"] == NAMESPACE and is_ready(pod):
                    ready[pod["spec"]["nodeName"]].add(labels_of(pod).get("app"))
            for node in self._world.nodes.all():
                name, labels = node["metadata"]["name"], labels_of(node)
                if labels.get("nvidia.com/mig.config") != CONFIG:
                    continue
                self.asked.setdefault(name, now)
                is_labelled = "-MIG-" in labels.get("nvidia.com/gpu.product", "")
                if gpu_resources(node) == SLICED and is_labelled and ready[name] >= NEEDED:
                    self.verified.setdefault(name, now)
                    if not node["spec"].get("unschedulable"):
                        self.released.setdefault(name, now)


def run(size):
    with Sandbox() as sandbox:
        cluster, count, seeded = Cluster(sandbox), size.of(100), random.Random(1)
        for number in range(count):
            add_realistic_node(cluster, number, "H100", mig_seconds=seeded.uniform(5, 15))
        cluster.install_operator()
        timeline = Timeline(cluster.world)
        timeline.start()
        task = {"config": CONFIG, "max_parallel": AT_ONCE, "max_unavailable": AT_ONCE}
        heading(f"A MIG rollout over {count} nodes, {AT_ONCE} at a time")
        cost = measure(sandbox, playbook(sandbox, {"gpuops.fleet.mig_config_apply": task}))
        timeline.stopped.set()
        require(all(cluster.resources(node_name(number)) == SLICED for number in range(count)), "sliced nodes")
        require(len(timeline.released) == count, "every node back in service")
        show("mig_config_apply", cost)
        took = [timeline.verified[name] - asked for name, asked in timeline.asked.items()]
        hardware = [cluster.world.machines[name].mig_seconds for name in timeline.asked]
    restart = statistics.median(whole - own for whole, own in zip(took, hardware, strict=True))
    print(f"         the hardware alone: {schedule(hardware, AT_ONCE):.0f} s; a node's operands add {restart:.1f} s")
    ideal = took[0] + schedule(took[1:], AT_ONCE)  # the canary goes alone
    over = f"{cost.wall / ideal - 1:.1%} over the ideal schedule with its canary, {ideal:.0f} s"
    verdict(cost.wall <= 1.1 * ideal, f"{over}; target 10%")
    idle = statistics.median(timeline.released[name] - verified for name, verified in timeline.verified.items())
    verdict(idle < 1, f"a median of {idle:.2f} s from verified to uncordoned; target 1")
