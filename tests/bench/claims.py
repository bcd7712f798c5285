"""How often a run reads a large fleet while it takes a few of its nodes, one after the other."""

from tests.sandbox.cluster import Cluster
from tests.sandbox.sandbox import Sandbox

from .measure import heading, measure, playbook, require, show, verdict
from .static_fleet import StaticFleet, node_name

CLAIMS = 20


def run(size):
    with Sandbox() as sandbox:
        fleet = StaticFleet(cluster := Cluster(sandbox))
        first = fleet.count  # the copies have no pod to evict, which no kubelet would end
        fleet.grow(max(size.of(1000), first + CLAIMS))
        names = [node_name(first + number) for number in range(CLAIMS)]
        heading(f"A drain of {CLAIMS} nodes: {fleet.describe()}")
        audit, task = sandbox.audit(), {"nodes": names, "max_unavailable": CLAIMS, "max_parallel": 1}
        show("gpu_node_drain", measure(sandbox, playbook(sandbox, {"gpuops.fleet.gpu_node_drain": task})))
        require(cluster.cordoned() == set(names), "every chosen node to be held")
        reads = len(audit.lists("nodes"))
    verdict(reads <= 5, f"{reads} reads of the fleet; target 5")
