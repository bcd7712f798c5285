"""A workload that tolerates the cordon, so that each evicted pod's replacement lands on the same node."""

import pytest

from tests.integration.people import evictions
from tests.integration.runners import codes, finding
from tests.integration.scenes import ROLL, leftovers, on, outdated_nodes, slow
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.waiting import wait_until


def run_tolerant_workload(cluster, node):
    """Return the name of its pod. That pod never finishes stopping, so its replacement always comes in time."""
    labels = {"app": "tolerant"}
    container = {"name": "main", "image": "work:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    pod = {"nodeSelector": on(node), "tolerations": [{"operator": "Exists"}], "containers": [container]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    cluster.api.create("deployments", {"metadata": {"name": "tolerant"}, "spec": spec}, "default")
    name = wait_until(lambda: cluster.workload_pods("tolerant"), "the workload")[0]["metadata"]["name"]
    cluster.world.delays.pod_shutdown = float("inf")
    return name


@pytest.mark.parametrize(
    ("module", "consent"), [("gpu_driver_rollout", ROLL), slow("gpu_node_drain", {})], ids=["rollout", "drain"]
)
def test_check_mode_warns_and_the_drain_stops_at_the_first_replacement_for_good(cluster, modules, module, consent):
    outdated_nodes(cluster, 1)
    pod = run_tolerant_workload(cluster, "gpu-1")
    arguments, audit = {"nodes": ["gpu-1"], "drain": {"busy": "evict"}, **consent}, cluster.sandbox.audit()
    warning = finding(modules.run(module, check=True, **arguments), "cordon-tolerated")
    assert (warning["severity"], warning["subject"], audit.writes()) == ("warning", "gpu-1", [])
    assert codes(modules.fail(module, **arguments)) == {"gpu-1": "cordon-tolerated"}
    assert codes(modules.fail(module, **arguments)) == {"gpu-1": "failed-earlier"}
    assert [name for name in evictions(audit) if name.startswith("tolerant")] == [pod]
    assert (cluster.driver("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (OLD_DRIVER, set(), [])
