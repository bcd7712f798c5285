"""Nodes whose GPUs reach pods through DRA, with the real ResourceSlices, claims and scheduler."""

import pytest

from plugins.module_utils._cluster import dra as dra_module
from plugins.module_utils._gpu.values.tree import merge
from tests.integration.people import BAD_DRIVER
from tests.integration.runners import codes, finding
from tests.integration.scenes import NEW_DRIVER, ROLL, account, drivers, leftovers, on, uids, working_nodes
from tests.integration.test_load import counts
from tests.sandbox.claims import ADMIN_CLAIM, GPU_CLAIM, IMEX_CLAIM
from tests.sandbox.cluster import DRA_DRIVER, NAMESPACE, WITH_DRA
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

INFO, DRIVER, DRAIN = "gpu_fleet_info", "gpu_driver_rollout", "gpu_node_drain"


def with_driver(version):
    return merge(WITH_DRA, {"driver": {"version": version}})


def outdated_nodes(cluster, count, version=NEW_DRIVER):
    names = working_nodes(cluster, count, **WITH_DRA)
    cluster.api.patch("nvidiadrivers", "default", {"spec": {"version": version}})

    def has_template():
        [daemonset] = cluster.api.list("daemonsets", NAMESPACE, labelSelector="nvidia.com/node.os-version")
        return daemonset["status"]["observedGeneration"] > 1

    wait_until(has_template, "the new driver template")
    return names


def health(modules, **options):
    return {node["name"]: node["health"] for node in modules.succeed(INFO, **options)["gpu_nodes"]}


def published(cluster, name):
    return {device["driverVersion"] for device in cluster.devices(name).values()}


def test_a_driver_is_rolled_past_jobs_with_claims_and_verified_by_the_slices(cluster, modules):
    names = outdated_nodes(cluster, 3)
    job = cluster.run_workload("job", on("gpu-1"), claim=GPU_CLAIM)
    cluster.run_workload("monitor", on("gpu-2"), claim=ADMIN_CLAIM)
    imex = cluster.run_workload("imex", on("gpu-3"), claim=IMEX_CLAIM)
    facts = modules.succeed(INFO)["gpu_nodes"][0]
    assert {key: facts[key] for key in ("health", "supply", "gpus", "product", "resources", "driver_version")} == {
        "health": "healthy",
        "supply": "dra",
        "gpus": 2,
        "product": "NVIDIA-L4",
        "resources": {"gpu.nvidia.com": 2},
        "driver_version": DRA_DRIVER,
    }
    expected, audit = {"gpu-1": "busy", "gpu-2": "driver-replaced", "gpu-3": "driver-replaced"}, cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER)) == dict.fromkeys(names, "restart-not-allowed")
    assert (codes(modules.succeed(DRIVER, **ROLL, check=True)), audit.writes()) == (expected, [])

    with OutageWatch(cluster.api) as outages:
        assert codes(modules.succeed(DRIVER, **ROLL, max_unavailable=1)) == expected
    assert [published(cluster, name) for name in names] == [{"580.105.8"}, {NEW_DRIVER}, {NEW_DRIVER}]
    assert (len(outages.most_out), cluster.cordoned(), leftovers(cluster)) == (1, set(), [])
    assert uids(job + imex) <= uids(cluster.api.list("pods", "default"))


@pytest.mark.slow
def test_the_playbooks_converge_diagnose_and_roll_back(cluster, playbooks):
    names = working_nodes(cluster, 2, **WITH_DRA)
    assert "Healthy. 2 nodes" in playbooks.run("gpuops.fleet.diagnose", {"gpu_fleet_gpus": 2}).output
    fleet = {"gpu_fleet_operator_values": with_driver(NEW_DRIVER)}
    assert "driver-restart-not-allowed" in playbooks.converge(fleet, fails=True).output
    fleet["gpu_fleet_allow_driver_restart"] = True
    assert "Converged" in playbooks.converge(fleet).output
    assert [published(cluster, name) for name in names] == [{NEW_DRIVER}] * 2

    untouched = uids(cluster.pods("gpu-2", NAMESPACE))
    bad = {**fleet, "gpu_fleet_operator_values": with_driver(BAD_DRIVER), "gpu_fleet_rollback_driver": True}
    playbooks.converge(bad, fails=True)
    assert (drivers(cluster, names), cluster.cordoned()) == ([NEW_DRIVER] * 2, set())
    assert uids(cluster.pods("gpu-2", NAMESPACE)) == untouched


@pytest.mark.slow
def test_a_canary_that_comes_back_with_fewer_devices_stays_out_and_stops_the_rest(cluster, modules):
    outdated_nodes(cluster, 2)
    cluster.set_faults("gpu-1", Fault.GPU_MISSING)
    modules.fail(DRIVER, **ROLL, node_timeout=5)
    wait_until(lambda: cluster.is_working("gpu-1") and published(cluster, "gpu-1") == {NEW_DRIVER}, "the new slices")
    assert (cluster.cordoned(), cluster.driver("gpu-2")) == ({"gpu-1"}, DRA_DRIVER)
    assert health(modules) == {"gpu-1": "gpu-missing", "gpu-2": "healthy"}


@pytest.mark.slow
def test_a_node_without_usable_devices_is_diagnosed_and_takes_room_in_the_budget(cluster, modules):
    cluster.world.delays.slice_linger = 3600
    working_nodes(cluster, 3, **WITH_DRA)
    cluster.set_faults("gpu-1", Fault.GPU_TAINTED)
    cluster.set_faults("gpu-2", Fault.DRA_PLUGIN_CRASHES)
    expected = {"gpu-1": "gpu-unhealthy", "gpu-2": "operand-not-ready", "gpu-3": "healthy"}
    wait_until(lambda: health(modules) == expected, "the faults to show")
    assert cluster.devices("gpu-2")
    assert codes(modules.fail(DRAIN, nodes=["gpu-3"], max_unavailable=1)) == {"gpu-3": "max-unavailable"}


@pytest.mark.slow
def test_an_account_that_may_not_read_slices_or_claims_restarts_nothing(cluster, modules):
    outdated_nodes(cluster, 2)
    cluster.run_workload("imex", on("gpu-1"), claim=IMEX_CLAIM)
    login = account(cluster, modules, "rollouts")
    assert codes(modules.succeed(DRIVER, **ROLL, **login, nodes=["gpu-2"])) == {"gpu-2": "driver-replaced"}

    rules = cluster.api.get("clusterroles", "gpuops-fleet-rollouts")["rules"]
    others = [rule for rule in rules if rule["apiGroups"] != ["resource.k8s.io"]]
    cluster.api.patch("clusterroles", "gpuops-fleet-rollouts", {"rules": others})
    wait_until(lambda: set(health(modules, **login).values()) == {"dra-not-verified"}, "the narrower role")
    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER, **ROLL, **login)) == {"gpu-1": "node-unhealthy"}
    skip = {"busy": "skip", "scope": "gpu"}
    assert codes(modules.fail(DRAIN, nodes=["gpu-1"], drain=skip, **login)) == {"gpu-1": "busy"}
    assert audit.writes() == []


@pytest.mark.slow
def test_slices_and_many_claims_are_listed_once(cluster, modules, monkeypatch):
    monkeypatch.setattr(dra_module, "MOST_GETS", 2)
    for name in (names := outdated_nodes(cluster, 3)):
        cluster.run_workload(f"job-{name}", on(name), claim=GPU_CLAIM, by_name=name == "gpu-1")
    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER, **ROLL)) == dict.fromkeys(names, "busy")
    of_dra = {request: count for request, count in counts(audit.requests()).items() if " resource" in request}
    assert of_dra == {"list resourceslices": 1, "list resourceclaims": 1}


@pytest.mark.slow
def test_a_dra_driver_without_the_operator_is_known_by_its_slices_alone(cluster, modules):
    cluster.add_node("plain")
    devices = [{"name": f"gpu-{minor}", "attributes": {"type": {"string": "gpu"}}} for minor in range(2)]
    pool = {"name": "plain", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "plain", "pool": pool, "devices": devices}
    cluster.api.create("resourceslices", {"metadata": {"name": "first"}, "spec": spec})
    assert health(modules, gpus=2) == {"plain": "healthy"}
    modules.succeed(DRAIN, nodes=["plain"])

    newer = {**spec, "pool": {**pool, "generation": 2}, "devices": devices[:1]}
    cluster.api.create("resourceslices", {"metadata": {"name": "second"}, "spec": newer})
    assert finding(modules.fail(DRAIN, nodes=["plain"], state="uncordoned"), "gpu-missing")["subject"] == "plain"
    assert cluster.cordoned() == {"plain"}
