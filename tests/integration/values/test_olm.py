"""A ClusterPolicy with no Helm release, as OLM and a person leave it."""

import pytest

from tests.integration.runners import codes, finding
from tests.integration.scenes import NEW_DRIVER, ROLL, drivers, on, uids
from tests.sandbox.cluster import NAMESPACE, NFD_NAMESPACE, OLD_DRIVER
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

pytestmark = pytest.mark.slow

NAMES = ["gpu-1", "gpu-2"]
IMAGE = {"driver": {"repository": "registry.example/nvidia", "image": "driver", "version": NEW_DRIVER}}


@pytest.fixture(autouse=True)
def _nodes(cluster):
    cluster.add_node("cpu-1")
    for name in NAMES:
        cluster.add_node(name, "L4")


def assert_quiet(cluster, playbooks, fleet):
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


@pytest.mark.parametrize("names_image", [True, False])
def test_a_declared_driver_is_rolled_node_by_node_and_no_release_is_made(cluster, modules, playbooks, names_image):
    cluster.install_operator_without_helm(names_image=names_image)
    info = modules.succeed("gpu_fleet_info")
    assert ([node["health"] for node in info["gpu_nodes"]], info["findings"]) == (["healthy"] * 2, [])
    assert info["operator"]["driver_version"] == OLD_DRIVER
    assert finding(modules.fail("gpu_fleet_plan", overrides=IMAGE), "driver-restart-not-allowed")

    fleet = {"gpu_fleet_operator_values": IMAGE, "gpu_fleet_allow_driver_restart": True}
    with OutageWatch(cluster.api) as outages:
        assert "Converged" in playbooks.converge(fleet).output
    assert (drivers(cluster, NAMES), len(outages.most_out)) == ([NEW_DRIVER] * 2, 1)
    assert cluster.api.list("secrets", NAMESPACE) == []
    assert_quiet(cluster, playbooks, fleet)


def test_the_driver_that_an_upgrade_of_the_operator_brings_is_rolled_around_a_busy_node(cluster, modules):
    cluster.install_operator_without_helm(names_image=False)
    job = cluster.run_workload("train", on("gpu-2"))
    cluster.bundle_driver(NEW_DRIVER)
    wait_until(lambda: modules.succeed("gpu_fleet_plan", **ROLL)["steps"] == ["driver_rollout"], "the new template")
    result = modules.succeed("gpu_driver_rollout", **ROLL, drain={"busy": "skip"})
    assert codes(result) == {"gpu-1": "driver-replaced", "gpu-2": "busy"}
    assert (drivers(cluster, NAMES), uids(cluster.workload_pods("train"))) == ([NEW_DRIVER, OLD_DRIVER], uids(job))


@pytest.mark.parametrize("nfd_namespace", [NFD_NAMESPACE, NAMESPACE])
def test_a_taint_is_tolerated_in_the_policy_and_by_nfd_which_no_values_reach(cluster, playbooks, nfd_namespace):
    cluster.install_operator_without_helm(nfd_namespace=nfd_namespace)
    fleet = {"gpu_fleet_taints": ["team=ml:NoSchedule"], "gpu_fleet_allow_driver_restart": True}
    assert "Converged" in playbooks.converge(fleet).output
    [worker] = [each for each in cluster.api.list("daemonsets", nfd_namespace) if "worker" in each["metadata"]["name"]]
    assert worker["spec"]["template"]["spec"]["tolerations"][-1]["key"] == "team"
    tolerations = cluster.api.get("clusterpolicies", "cluster-policy")["spec"]["daemonsets"]["tolerations"]
    assert [each["key"] for each in tolerations] == ["nvidia.com/gpu", "team"]
    assert [cluster.taints(name) for name in NAMES] == [["team=ml:NoSchedule"]] * 2
    assert all(map(cluster.is_working, NAMES))
    assert_quiet(cluster, playbooks, fleet)
