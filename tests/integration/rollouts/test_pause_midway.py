"""A pause that is set while a node waits for its job."""

from tests.integration.people import annotate, finish_job
from tests.integration.runners import codes
from tests.integration.scenes import ROLL, await_phase, bare_gpu_pod, drivers, leftovers, outdated_nodes
from tests.sandbox.cluster import OLD_DRIVER

PAUSE = {"gpuops.fleet/paused": "change freeze"}


def test_the_node_is_given_back_although_its_job_ends_right_afterwards(cluster, modules):
    names = outdated_nodes(cluster, 2)
    for name in names:
        bare_gpu_pod(cluster, f"job-{name}", name)
    run = modules.start("gpu_driver_rollout", **ROLL, drain={"busy": "wait"})
    for name, resource, paused in (("gpu-1", "nodes", "gpu-1"), ("gpu-2", "namespaces", "gpuops-fleet")):
        await_phase(cluster, name, "draining")
        annotate(cluster, paused, PAUSE, resource)
        finish_job(cluster, f"job-{name}")
    assert codes(run.result()) == dict.fromkeys(names, "paused")
    assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([OLD_DRIVER] * 2, set(), [])
