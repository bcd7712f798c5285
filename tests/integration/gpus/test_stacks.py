"""Nodes whose GPUs reach pods through HAMi, Volcano, KAI, virtual machines, the host, or a kind that we do not know."""

import json

import pytest

from tests.integration.runners import codes, finding, health
from tests.integration.scenes import NEW_DRIVER, ROLL, drivers, on, uids, working_nodes
from tests.sandbox import stacks
from tests.sandbox.cluster import OLD_DRIVER, WITH_OBJECTS
from tests.sandbox.waiting import wait_until

pytestmark = pytest.mark.slow
INFO, DRIVER, DRAIN = "gpu_fleet_info", "gpu_driver_rollout", "gpu_node_drain"
NAMES = ["gpu-1", "gpu-2"]


def outdated_under(cluster, install, model="L4"):
    for name in NAMES:
        cluster.add_node(name, model)
    install(cluster)
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})


def facts(modules, *keys, **options):
    return [tuple(node[key] for key in keys) for node in modules.succeed(INFO, **options)["gpu_nodes"]]


@pytest.mark.parametrize(
    ("install", "kind", "limits"),
    [(stacks.install_hami, "hami", {"nvidia.com/gpu": 1}), (stacks.install_volcano, "volcano", stacks.VOLCANO_SHARE)],
)
def test_another_plugins_jobs_are_spared_and_its_idle_nodes_are_rolled(cluster, modules, install, kind, limits):
    outdated_under(cluster, install, "H100")
    job = cluster.run_workload("job", on("gpu-1"), limits=limits)
    assert facts(modules, "health", "supply", "gpus") == [("healthy", kind, 2)] * 2
    assert codes(modules.succeed(DRIVER, **ROLL, gpus=2)) == {"gpu-1": "busy", "gpu-2": "driver-replaced"}
    assert (drivers(cluster, NAMES), uids(cluster.workload_pods("job"))) == ([OLD_DRIVER, NEW_DRIVER], uids(job))

    plugin, intolerant = f"{kind}-device-plugin", {"spec": {"template": {"spec": {"tolerations": None}}}}
    cluster.api.patch("daemonsets", plugin, intolerant, f"{kind}-system")
    refused = modules.fail("gpu_node_taint", taints=["nvidia.com/gpu=true:NoSchedule"])
    assert plugin in finding(refused, "taint-not-tolerated")["message"]


def test_kais_users_are_evicted_and_its_reservation_pod_goes_by_itself(cluster, modules):
    outdated_under(cluster, stacks.install_kai)
    users, reservation = stacks.run_kai_fractions(cluster, "notebook", "gpu-1")
    assert codes(modules.succeed(DRIVER, **ROLL, nodes=["gpu-1"])) == {"gpu-1": "busy"}
    audit = cluster.sandbox.audit()
    result = modules.succeed(DRIVER, **ROLL, nodes=["gpu-1"], drain={"busy": "evict"})
    assert (codes(result), cluster.driver("gpu-1")) == ({"gpu-1": "driver-replaced"}, NEW_DRIVER)
    written = {request.name for request in audit.writes()}
    assert {pod["metadata"]["name"] for pod in users} <= written
    assert reservation["metadata"]["name"] not in written


def test_nodes_for_virtual_machines_are_healthy_and_their_guests_are_jobs(cluster, modules):
    for name, labels in {"passthrough": stacks.PASSTHROUGH, "vgpu": stacks.VGPU}.items():
        cluster.add_node(name, "L4", labels=labels)
    stacks.install_for_virtual_machines(cluster)
    assert facts(modules, "health", "supply", "gpus") == [("healthy", "passthrough", 2), ("healthy", "vgpu", None)]
    cluster.run_workload("guest", on("vgpu"), limits={"nvidia.com/NVIDIA_L4-12Q": 1})
    assert codes(modules.fail(DRAIN, nodes=["vgpu"], drain={"busy": "skip"})) == {"vgpu": "busy"}
    modules.succeed(DRAIN, nodes=["passthrough"])
    modules.succeed(DRAIN, nodes=["passthrough"], state="uncordoned", gpus=2)
    assert cluster.cordoned() == set()


def test_a_node_for_kata_is_healthy_and_its_pods_are_jobs(cluster, modules):
    cluster.add_node("gpu-1", "H100", labels=stacks.PASSTHROUGH)
    stacks.install_for_virtual_machines(cluster, "kata")
    assert facts(modules, "health", "supply", "resources") == [("healthy", "passthrough", {"nvidia.com/pgpu": 2})]
    job = cluster.run_workload("job", on("gpu-1"), limits={"nvidia.com/pgpu": 1})
    assert codes(modules.fail(DRAIN, nodes=["gpu-1"], drain={"busy": "skip"})) == {"gpu-1": "busy"}
    modules.succeed(DRAIN, nodes=["gpu-1"], drain={"busy": "evict", "scope": "gpu"})
    assert uids(job).isdisjoint(uids(cluster.pods("gpu-1", "default")))
    modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned", gpus=2)
    assert cluster.cordoned() == set()


def test_a_plugin_on_the_host_is_verified_with_and_without_the_operator(cluster, modules):
    stacks.add_bottlerocket_node(cluster, "gpu-1")
    assert facts(modules, "health", "gpus", gpus=2) == [("healthy", 2)]
    stacks.install_for_bottlerocket(cluster)
    assert [health(modules, gpus=gpus)["gpu-1"] for gpus in (2, 4)] == ["healthy", "gpu-missing"]


def test_an_unknown_kind_fails_closed_until_gpu_resources_names_it(cluster, modules, playbooks):
    outdated_under(cluster, stacks.install_unknown_vendor)
    cluster.run_workload("job", on("gpu-1"), limits={stacks.UNKNOWN_RESOURCE: 1})
    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER, **ROLL)) == dict.fromkeys(NAMES, "node-unhealthy")
    assert codes(modules.fail(DRAIN, nodes=["gpu-1"], drain={"busy": "skip"})) == {"gpu-1": "busy"}
    assert audit.writes() == []

    assert "Not everything could be verified" in playbooks.run("gpuops.fleet.diagnose", {"unrelated": 1}).output
    assert facts(modules, "supply", "resources") == [("unknown", {stacks.UNKNOWN_RESOURCE: 2})] * 2
    remedy = finding(modules.succeed(INFO, nodes=["gpu-1"]), "gpu-supply-unknown")["remedy"]
    patterns = json.loads(remedy.partition("gpu_fleet_gpu_resources:")[2])
    playbooks.converge({"gpu_fleet_gpu_resources": patterns, "gpu_fleet_allow_driver_restart": True})
    assert (drivers(cluster, NAMES), cluster.cordoned()) == ([OLD_DRIVER, NEW_DRIVER], set())
    assert "matches cpu" in modules.fail(INFO, gpu_resources=["*"])["msg"]


def test_a_node_with_fewer_gpus_than_declared_is_in_the_headline_and_is_not_returned(cluster, modules, playbooks):
    working_nodes(cluster, 2)
    pools = [{"name": "large", "selector": on("gpu-1"), "gpus": 4}]
    output = playbooks.converge({"gpu_fleet_pools": pools}).output
    assert ("Converged" in output, "[gpu-missing] gpu-1" in output) == (False, True)
    modules.succeed(DRAIN, nodes=["gpu-1"])
    assert finding(modules.fail(DRAIN, nodes=["gpu-1"], state="uncordoned", pools=pools), "gpu-missing")
    assert cluster.cordoned() == {"gpu-1"}


def test_the_inventory_takes_gpus_and_gpu_resources(cluster, playbooks):
    cluster.add_node("gpu-1", "L4")
    stacks.install_unknown_vendor(cluster)
    source = {"plugin": "gpuops.fleet.gpu_nodes", "gpu_resources": ["vendor.example/*"], "gpus": 4}
    listing = cluster.sandbox.run("ansible-inventory", "-i", playbooks.write("gpu_nodes.yml", source), "--list")
    assert json.loads(listing.stdout)["health_gpu_missing"] == {"hosts": ["gpu-1"]}


def test_a_sharing_config_that_the_plugin_has_not_read_is_not_healthy(cluster, modules):
    def config(replicas):
        resources = [{"name": "nvidia.com/gpu", "replicas": replicas}]
        return {"data": {"any": json.dumps({"version": "v1", "sharing": {"timeSlicing": {"resources": resources}}})}}

    working_nodes(
        cluster, 1, devicePlugin={"config": {"create": True, "name": "shared", "default": "any", **config(2)}}
    )
    assert health(modules) == {"gpu-1": "healthy"}
    cluster.api.patch("configmaps", "shared", config(8), "gpu-operator")
    assert (cluster.resources("gpu-1"), health(modules)) == ({"nvidia.com/gpu": 4}, {"gpu-1": "plugin-outdated"})


def test_a_node_that_no_driver_object_selects_is_not_healthy(cluster, modules):
    working_nodes(cluster, 1, **WITH_OBJECTS)
    assert modules.succeed(INFO)["operator"]["driver_version"] == OLD_DRIVER
    cluster.api.delete("nvidiadrivers", "default")
    wait_until(lambda: health(modules) == {"gpu-1": "driver-unowned"}, "the driver's DaemonSet to go")
