"""Nodes whose GPUs reach pods through DRA, with the real ResourceSlices, claims and scheduler."""

import pytest

from plugins.module_utils._cluster import dra as dra_module
from plugins.module_utils._kube.helm.tree import merge
from tests.integration import proxies
from tests.integration.people import BAD_DRIVER
from tests.integration.runners import codes, counts, finding, health
from tests.integration.scenes import NEW_DRIVER, ROLL, account, drivers, leftovers, on, uids, working_nodes
from tests.sandbox.claims import ADMIN_CLAIM, GPU_CLAIM, IMEX_CLAIM, use_claim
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


@pytest.mark.slow
def test_the_pod_of_a_stand_alone_driver_is_diagnosed(cluster, modules):
    cluster.world.delays.slice_linger = 0
    cluster.add_node("gpu-1", "L4", labels={"nvidia.com/gpu.present": "true"}, host_driver=DRA_DRIVER)
    labels, container = {"app": "dra"}, {"name": "gpus", "image": "registry.example/nvidia/k8s-dra-driver-gpu:1"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.api.create("daemonsets", {"metadata": {"name": "kubelet-plugin"}, "spec": spec}, "default")
    wait_until(lambda: health(modules) == {"gpu-1": "healthy"}, "the slices")
    cluster.set_faults("gpu-1", Fault.DRA_PLUGIN_CRASHES)
    wait_until(lambda: "failed to initialize NVML" in str(modules.succeed(INFO)["findings"]), "the plugin's log")
    assert health(modules) == {"gpu-1": "operand-not-ready"}


@pytest.mark.slow
def test_reserved_nodes_whose_devices_are_all_claimed_cost_nothing(cluster, modules):
    outdated_nodes(cluster, 3)
    template = cluster.add_claim("gpu", GPU_CLAIM)
    for number, name in enumerate(("gpu-2", "gpu-2", "gpu-3", "gpu-3")):
        pod = {"nodeSelector": on(name), "containers": [{"name": "main", "image": "work:1", "resources": {}}]}
        use_claim(pod, **template)
        cluster.api.create(
            "pods", {"metadata": {"name": f"job-{number}", "labels": {"app": "job"}}, "spec": pod}, "default"
        )
    wait_until(lambda: len(cluster.workload_pods("job")) == 4, "the jobs")
    result = modules.succeed(DRIVER, **ROLL, drain={"busy": "reserve"}, max_unavailable=1, max_reserved="100%")
    assert codes(result) == {"gpu-1": "driver-replaced", "gpu-2": "reserved", "gpu-3": "reserved"}


@pytest.mark.slow
@pytest.mark.parametrize("unserved", [("v1",), ("v1", "v1beta2")], ids=["v1beta2", "v1beta1"])
def test_a_cluster_that_serves_only_an_older_version(cluster, modules, unserved):
    outdated_nodes(cluster, 2)
    cluster.run_workload("job", on("gpu-1"), claim=GPU_CLAIM)
    cluster.run_workload("monitor", on("gpu-2"), claim=ADMIN_CLAIM)
    hidden, plane = tuple(f"/apis/resource.k8s.io/{version}/" for version in unserved), cluster.sandbox.control_plane
    with proxies.unreliable(plane, lambda method, path: 404 if path.startswith(hidden) else None) as host:
        assert codes(modules.succeed(DRIVER, **ROLL, host=host)) == {"gpu-1": "busy", "gpu-2": "driver-replaced"}
    assert published(cluster, "gpu-2") == {NEW_DRIVER}


@pytest.mark.slow
def test_a_daemonset_with_an_admin_claim_blocks_the_restart_that_it_would_break(cluster, modules):
    outdated_nodes(cluster, 1)
    pod = {"containers": [{"name": "main", "image": "work:1"}]}
    use_claim(pod, **cluster.add_claim("monitor", ADMIN_CLAIM))
    labels = {"app": "monitor"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    cluster.api.create("daemonsets", {"metadata": {"name": "monitor"}, "spec": spec}, "default")
    wait_until(lambda: cluster.workload_pods("monitor"), "the monitor")
    audit = cluster.sandbox.audit()
    refused = modules.fail(DRIVER, **ROLL)
    assert (codes(refused), audit.writes()) == ({"gpu-1": "drain-blocked"}, [])

    label = refused["msg"].partition("selects nodes by ")[2].partition("=true")[0]
    remedy = {"spec": {"template": {"spec": {"nodeSelector": {label: "true"}}}}}
    cluster.api.patch("daemonsets", "monitor", remedy, "default")
    wait_until(lambda: any("nodeSelector" in pod["spec"] for pod in cluster.workload_pods("monitor")), "its new pod")
    assert codes(modules.succeed(DRIVER, **ROLL)) == {"gpu-1": "driver-replaced"}


@pytest.mark.slow
def test_a_pod_with_an_admin_claim_is_not_left_for_the_driver_manager_to_evict(cluster, modules):
    outdated_nodes(cluster, 1)
    protected = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    [profiler] = cluster.run_workload("profiler", on("gpu-1"), claim=ADMIN_CLAIM, meta=protected)
    assert codes(modules.succeed(DRIVER, **ROLL)) == {"gpu-1": "busy"}
    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER, **ROLL, drain={"ignore_do_not_disrupt": True})) == {"gpu-1": "driver-replaced"}
    assert profiler["metadata"]["name"] in {request.name for request in audit.writes()}


@pytest.mark.slow
def test_a_gpu_cluster_needs_no_nvidiadriver_if_the_hosts_have_the_driver(cluster, modules):
    cluster.add_node("gpu-1", "L4", host_driver=DRA_DRIVER)
    cluster.install_operator(merge(WITH_DRA, {"driver": {"enabled": False}}))
    assert health(modules) == {"gpu-1": "healthy"}


@pytest.mark.slow
def test_a_gpu_cluster_that_has_lost_its_last_nvidiadriver_is_not_healthy(cluster, modules):
    working_nodes(cluster, 1, **WITH_DRA)
    cluster.api.delete("nvidiadrivers", "default")
    wait_until(lambda: health(modules) == {"gpu-1": "driver-unowned"}, "the driver's DaemonSet to go")


@pytest.mark.slow
def test_a_stuck_operand_is_not_freed_while_the_driver_manager_would_evict_a_monitor(cluster, modules):
    working_nodes(cluster, 1, **WITH_DRA)
    cluster.run_workload("profiler", on("gpu-1"), claim=ADMIN_CLAIM)
    cluster.world.delays.pod_shutdown = float("inf")
    cluster.overdue(cluster.operand("gpu-1", "nvidia-operator-validator"))
    result = modules.succeed("stuck_pod_breaker")
    assert (codes(result), "default/profiler" in result["nodes"][0]["reason"]) == ({"gpu-1": "pod-not-forced"}, True)
