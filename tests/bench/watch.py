"""gpu_node_taint's `watch`, while kubelets report and new nodes join."""

import json
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.api import path_of
from tests.sandbox.cluster import Cluster
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.simulator.world import timestamp
from tests.sandbox.waiting import wait_until

from .measure import heading, measure, playbook, show, verdict
from .static_fleet import StaticFleet, node_name
from .taints import BY_PRODUCT, is_tainted

HEARTBEATS_PER_SECOND = 25
GIVE_UP_AFTER = 5


def beat(api, count, until):
    started = time.monotonic()
    for number in range(int((until - started) * HEARTBEATS_PER_SECOND)):
        time.sleep(max(0, started + number / HEARTBEATS_PER_SECOND - time.monotonic()))
        status = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": timestamp()}]}}
        api.patch("nodes", f"{node_name(number % count)}/status", status, kind="strategic-merge")


def join_and_leave(api, like, name):
    """The seconds from before a node's registration to its taint. It leaves, so that the fleet keeps its size."""
    started = time.monotonic()
    node = api.create(
        "nodes", {"metadata": {"name": name, "labels": like["metadata"]["labels"]}, "status": like["status"]}
    )
    query = {"resourceVersion": node["metadata"]["resourceVersion"], "timeoutSeconds": GIVE_UP_AFTER}
    events = api.open("GET", path_of("nodes"), watch=1, fieldSelector=f"metadata.name={name}", **query)
    was_tainted = any(is_tainted(json.loads(line)["object"]) for line in events)
    delay = time.monotonic() - started if was_tainted else math.inf
    events.close()
    api.delete("nodes", name)
    return delay


def run(size):
    with Sandbox() as sandbox, ThreadPoolExecutor(2) as background:
        api, seconds, fleet = sandbox.api, max(size.of(600), 15), StaticFleet(Cluster(sandbox))
        fleet.grow(size.of(1000))
        like, task = api.get("nodes", node_name(0)), {"taints": [BY_PRODUCT]}
        measure(sandbox, playbook(sandbox, {"gpuops.fleet.gpu_node_taint": task}))
        heading(f"Watch {fleet.count:,} nodes for {seconds} s, with {HEARTBEATS_PER_SECOND} heartbeats a second")
        audit, command = sandbox.audit(), playbook(sandbox, {"gpuops.fleet.gpu_node_taint": {**task, "watch": seconds}})
        watching = background.submit(measure, sandbox, command)
        wait_until(lambda: any(request.verb == "watch" for request in audit.requests()), "the watch")
        until, delays = time.monotonic() + seconds - GIVE_UP_AFTER, []
        beating = background.submit(beat, api, fleet.count, until)
        while time.monotonic() < until:
            delays.append(join_and_leave(api, like, f"new-{len(delays)}"))
            time.sleep(0.9)
        beating.result()
        cost = watching.result()
    show("gpu_node_taint", cost)
    share = sum(delay < 1 for delay in delays) / len(delays)
    spread = f"median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s"
    verdict(share >= 0.99, f"{share:.1%} of {len(delays)} new nodes tainted within 1 s ({spread}); target 99%")
    early, late = (cost.memory[int(len(cost.memory) * part)] for part in (0.2, 0.95))
    verdict(late <= 1.05 * early, f"{early:.0f} MB after a fifth of the time, {late:.0f} MB near the end; target flat")
