"""How soon a run that stays begins on a reserved node, once that node's last pod has ended."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.cluster import Cluster
from tests.sandbox.jobs import Jobs
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.simulator.training import JOB_LABEL
from tests.sandbox.simulator.world import is_driver, labels_of
from tests.sandbox.waiting import wait_until

from .converge import NEW_DRIVER
from .measure import heading, measure, playbook, require, show, verdict
from .static_fleet import add_realistic_node, node_name

LOOK_EVERY = 0.01
PATIENCE = 60


def moment_when(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"progress within {PATIENCE} seconds")
        time.sleep(LOOK_EVERY)
    return time.monotonic()


def delay_after_job(cluster, name):
    """End the node's job. Return the seconds from its pod's end until the driver pod is deleted."""
    pods = cluster.world.host(name).pods
    driver = next(filter(is_driver, pods()))["metadata"]["uid"]

    def has_job():
        return any(JOB_LABEL in labels_of(pod) and pod["status"]["phase"] == "Running" for pod in pods())

    def has_driver():
        return any(pod["metadata"]["uid"] == driver and "deletionTimestamp" not in pod["metadata"] for pod in pods())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(Jobs(cluster).finish, f"train-{name}")
        ended = moment_when(lambda: not has_job())
        return moment_when(lambda: not has_driver()) - ended


def run(size):
    """Every second job ends while the run is at work on another node, and the others while it only waits."""
    with Sandbox() as sandbox, ThreadPoolExecutor(1) as pool:
        cluster, names = Cluster(sandbox), [node_name(number) for number in range(size.of(10) + 1)]
        for number in range(len(names)):
            add_realistic_node(cluster, number, "H100")
        cluster.install_operator()
        busy = names[1:]  # the idle one is the canary
        for name in busy:
            Jobs(cluster).run(f"train-{name}", name, gpus=8)
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        task = {"allow_driver_restart": True, "drain": {"busy": "reserve"}, "start_within": "5m"}
        task |= {"max_unavailable": "100%", "max_parallel": len(names)}
        heading(f"A run that stays for {len(busy)} reserved nodes")
        rollout = pool.submit(measure, sandbox, playbook(sandbox, {"gpuops.fleet.gpu_driver_rollout": task}))
        delays = []
        for number, name in enumerate(busy):
            if number % 2 == 0:
                wait_until(lambda left=set(busy[number:]): cluster.cordoned() == left, "the run to wait")
            delays.append(delay_after_job(cluster, name))
        show("gpu_driver_rollout", rollout.result())
        require({cluster.driver(name) for name in names} == {NEW_DRIVER}, "the new driver on every node")
    median = statistics.median(delays)
    text = f"a median of {median:.2f} s from the last pod's end to the first action, and at most {max(delays):.2f} s"
    verdict(median < 1, f"{text}; target 1")
