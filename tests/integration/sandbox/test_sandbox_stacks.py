"""The habits of the sandbox's NVIDIADriver objects, sharing, DRA and other stacks, on which other tests rely."""

import json

import pytest

from tests.integration.scenes import NEW_DRIVER, await_reconcile, drivers, error_of, on, uids, working_nodes
from tests.sandbox import stacks
from tests.sandbox.api import ApiError
from tests.sandbox.claims import ADMIN_CLAIM, GPU_CLAIM, IMEX_CLAIM
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, WITH_DRA, WITH_OBJECTS
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.simulator.config_manager import LABEL as SHARING
from tests.sandbox.simulator.driver_daemonsets import OWNER
from tests.sandbox.simulator.operands import DRIVER, MPS_DAEMON
from tests.sandbox.simulator.upgrade_controller import ENABLED
from tests.sandbox.waiting import wait_until

MANUAL = {"upgradePolicy": {"autoUpgrade": False}}
PLUGIN = "nvidia-device-plugin-daemonset"
OPT_IN = {"example.com/driver": "pool"}


def label(cluster, name, labels):
    cluster.api.patch("nodes", name, {"metadata": {"labels": labels}})


@pytest.mark.slow
class TestDriverObjects:
    def test_a_label_alone_moves_no_node_until_any_node_loses_its_owner(self, cluster):
        names = working_nodes(cluster, 2, **WITH_OBJECTS)
        cluster.add_driver_object("pool", NEW_DRIVER, OPT_IN)
        wait_until(lambda: error_of(cluster, "nvidiadrivers", "pool") == "Ready", "the object")
        assert len(cluster.api.list("daemonsets", NAMESPACE, labelSelector="nvidia.com/node.os-version")) == 1
        await_reconcile(cluster)  # an earlier event that is still due would move the node
        label(cluster, "gpu-1", OPT_IN)
        await_reconcile(cluster)
        assert cluster.labels("gpu-1")[OWNER] == "default"

        label(cluster, "gpu-2", {OWNER: None})
        wait_until(lambda: drivers(cluster, names) == [NEW_DRIVER, OLD_DRIVER], "the other node to move")
        assert [cluster.node(name)["metadata"].get("annotations", {}).get(ENABLED) for name in names] == ["true", None]
        label(cluster, "gpu-1", dict.fromkeys(OPT_IN))
        wait_until(lambda: cluster.driver("gpu-1") == OLD_DRIVER, "it to move back")

    def test_an_overlap_freezes_every_object_and_the_api_refuses_what_nvidias_does(self, cluster):
        working_nodes(cluster, 1, **WITH_OBJECTS)
        for change in ({"usePrecompiled": True}, {"nodeSelector": OPT_IN}):
            with pytest.raises(ApiError, match="422"):
                cluster.api.patch("nvidiadrivers", "default", {"spec": change})
        cluster.add_node("cpu-1")
        for name in ("one", "two"):
            cluster.add_driver_object(name, NEW_DRIVER, on("cpu-1"), **MANUAL)
        wait_until(lambda: error_of(cluster, "nvidiadrivers", "default") == "ConflictingNodeSelector", "the overlap")
        cluster.api.patch("nvidiadrivers", "default", {"spec": {"version": NEW_DRIVER}})
        await_reconcile(cluster)
        assert NEW_DRIVER not in str(cluster.api.list("daemonsets", NAMESPACE))

        cluster.api.delete("nvidiadrivers", "two")
        wait_until(lambda: error_of(cluster, "nvidiadrivers", "default") == "DriverNotReady", "the outdated pod")
        cluster.api.delete("nvidiadrivers", "default")
        wait_until(lambda: OWNER not in cluster.labels("gpu-1") and not cluster.driver("gpu-1"), "the driver to go")


def shared(strategy, replicas, resource="nvidia.com/gpu", **settings):
    resources = [{"name": resource, "replicas": replicas}]
    return json.dumps({"version": "v1", "sharing": {strategy: {"resources": resources, **settings}}})


def with_configs(**data):
    return {"devicePlugin": {"config": {"create": True, "name": "sharing", "data": data}}}


def await_resources(cluster, expected):
    wait_until(lambda: cluster.resources("gpu-1") == expected, f"gpu-1 to offer {expected}")


def await_labels(cluster, expected):
    expected = {f"nvidia.com/{key}": value for key, value in expected.items()}
    wait_until(lambda: expected.items() <= cluster.labels("gpu-1").items(), f"the labels {expected}")


def await_crash(cluster, container):
    def has_crashed():
        statuses = cluster.operand("gpu-1", PLUGIN)["status"]["containerStatuses"]
        return any(status["name"] == container and status["lastState"] for status in statuses)

    wait_until(has_crashed, f"{container} to crash")


@pytest.mark.slow
class TestSharing:
    def test_the_label_reloads_the_plugin_and_a_new_key_fails_until_the_volume_has_it(self, cluster):
        cluster.world.delays.volume_refresh = 3600
        working_nodes(cluster, 1, **with_configs(four=shared("timeSlicing", 4)))
        plugin = cluster.operand("gpu-1", PLUGIN)["metadata"]
        label(cluster, "gpu-1", {SHARING: "four"})
        await_resources(cluster, {"nvidia.com/gpu": 8})
        await_labels(cluster, {"gpu.product": "NVIDIA-L4-SHARED", "gpu.count": "2", "gpu.replicas": "4"})

        data = {"mps": shared("mps", 3, renameByDefault=True)}
        cluster.api.patch("configmaps", "sharing", {"data": data}, NAMESPACE)
        label(cluster, "gpu-1", {SHARING: "mps"})
        await_crash(cluster, "config-manager")
        assert cluster.resources("gpu-1") == {"nvidia.com/gpu": 8}

        cluster.world.delays.volume_refresh = 0
        await_resources(cluster, {"nvidia.com/gpu.shared": 6})
        await_labels(cluster, {"gpu.product": "NVIDIA-L4", "gpu.sharing-strategy": "mps", "mps.capable": "true"})
        assert cluster.operand("gpu-1", MPS_DAEMON.app)
        assert cluster.operand("gpu-1", PLUGIN)["metadata"]["uid"] == plugin["uid"]

    def test_mig_devices_can_be_time_sliced_but_refuse_mps(self, cluster):
        working_nodes(cluster, 1, "H100", **with_configs(sliced=shared("timeSlicing", 2), mps=shared("mps", 2)))
        label(cluster, "gpu-1", {SHARING: "sliced", "nvidia.com/mig.config": "all-3g.40gb"})
        await_resources(cluster, {"nvidia.com/gpu": 8})
        await_labels(cluster, {"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-3g.40gb-SHARED"})
        label(cluster, "gpu-1", {SHARING: "mps"})
        await_crash(cluster, "nvidia-device-plugin")
        await_resources(cluster, {})


def driver_versions(cluster, name):
    return [device["driverVersion"] for device in cluster.devices(name).values()]


def restart(cluster, pod):
    cluster.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])


@pytest.mark.slow
class TestDra:
    def test_the_driver_manager_evicts_every_holder_of_a_gpu_claim_and_stops_the_plugin_last(self, cluster):
        cluster.world.delays.slice_linger = 3600
        working_nodes(cluster, 2, **WITH_DRA)
        assert (driver_versions(cluster, "gpu-1"), cluster.resources("gpu-1")) == (["580.105.8"] * 2, {})
        assert "nvidia.com/gpu.product" not in cluster.labels("gpu-1")
        evicted = [
            *cluster.run_workload("templated", on("gpu-1"), claim=GPU_CLAIM),
            *cluster.run_workload("named", on("gpu-1"), claim=GPU_CLAIM, by_name=True),
            *cluster.run_workload("monitor", on("gpu-1"), claim=ADMIN_CLAIM),
        ]
        spared = cluster.run_workload("imex", on("gpu-1"), claim=IMEX_CLAIM)
        cluster.api.patch("nvidiadrivers", "default", {"spec": {"version": NEW_DRIVER}})
        wait_until(lambda: error_of(cluster, "nvidiadrivers", "default") == "DriverNotReady", "the new template")

        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        with OutageWatch(cluster.api) as outages:
            restart(cluster, *cluster.world.host("gpu-1").driver_pods())
            wait_until(lambda: not cluster.world.machines["gpu-1"].driver_version, "the old driver to go")
            assert driver_versions(cluster, "gpu-1") == ["580.105.8"] * 2
            assert uids(evicted + spared) & uids(cluster.pods("gpu-1")) == uids(spared)
            cluster.set_faults("gpu-1")
            cluster.wait_until_working()
        assert (driver_versions(cluster, "gpu-1"), outages.most_out) == ([NEW_DRIVER] * 2, {"gpu-1"})
        assert outages.served_together(["gpu-1", "gpu-2"]) == {NEW_DRIVER, "580.105.8"}

    def test_without_the_plugin_a_pod_cannot_end_and_the_slices_go(self, cluster):
        cluster.world.delays.slice_linger = 0.5
        working_nodes(cluster, 1, **WITH_DRA)
        [job] = cluster.run_workload("job", on("gpu-1"), claim=GPU_CLAIM)
        cluster.set_faults("gpu-1", Fault.DRA_PLUGIN_CRASHES)
        wait_until(lambda: not cluster.devices("gpu-1"), "the slices to go")
        [plain] = cluster.run_workload("plain", on("gpu-1"), limits={"cpu": 1})
        for pod in (job, plain):
            restart(cluster, pod)
        wait_until(lambda: not uids([plain]) & uids(cluster.pods("gpu-1")), "the pod without a claim to end")
        assert uids([job]) <= uids(cluster.pods("gpu-1"))

        cluster.set_faults("gpu-1", Fault.GPU_MISSING)
        wait_until(lambda: not uids([job]) & uids(cluster.pods("gpu-1")), "the job to end")
        assert list(cluster.devices("gpu-1")) == ["gpu-0"]
        cluster.set_faults("gpu-1", Fault.GPU_TAINTED)
        wait_until(lambda: "gpu.nvidia.com/xid" in str(cluster.api.list("resourceslices")), "the device's taint")


def apps(cluster, name):
    return {pod["metadata"]["labels"].get("app") for pod in cluster.pods(name)}


@pytest.mark.slow
class TestOtherStacks:
    def test_a_plugin_on_the_host_offers_gpus_with_no_pod(self, cluster):
        stacks.add_bottlerocket_node(cluster, "gpu-1")
        assert (cluster.resources("gpu-1"), cluster.pods("gpu-1")) == ({"nvidia.com/gpu": 2}, [])
        stacks.install_for_bottlerocket(cluster)
        assert (PLUGIN in apps(cluster, "gpu-1"), cluster.driver("gpu-1")) == (False, None)

    @pytest.mark.parametrize(
        ("install", "resource", "count"),
        [(stacks.install_hami, "nvidia.com/gpu", 20), (stacks.install_unknown_vendor, stacks.UNKNOWN_RESOURCE, 2)],
    )
    def test_another_plugin_takes_the_place_of_nvidias(self, cluster, install, resource, count):
        cluster.add_node("gpu-1", "L4")
        install(cluster)
        assert (cluster.resources("gpu-1"), PLUGIN in apps(cluster, "gpu-1")) == ({resource: count}, False)

    def test_the_driver_manager_does_not_evict_volcanos_pods_and_fails_under_them(self, cluster):
        cluster.add_node("gpu-1", "L4")
        stacks.install_volcano(cluster)
        job = cluster.run_workload("job", on("gpu-1"), limits=stacks.VOLCANO_SHARE)
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        restart(cluster, *cluster.world.host("gpu-1").driver_pods())
        wait_until(lambda: "'exitCode': 1" in str(cluster.operand("gpu-1", DRIVER.app)), "the manager to fail")
        assert uids(cluster.workload_pods("job")) == uids(job)
        cluster.api.delete("deployments", "job", "default")
        wait_until(lambda: cluster.driver("gpu-1") == NEW_DRIVER and cluster.resources("gpu-1"), "the new driver")

    def test_kai_deletes_the_users_of_a_reservation_pod_that_goes_and_the_other_way_round(self, cluster):
        cluster.add_node("gpu-1", "L4")
        stacks.install_kai(cluster)
        users, reservation = stacks.run_kai_fractions(cluster, "notebook", "gpu-1")
        restart(cluster, reservation)
        wait_until(lambda: not uids(users) & uids(cluster.pods("gpu-1")), "the users to go")
        wait_until(lambda: stacks.KAI_NAMESPACE in apps(cluster, "gpu-1"), "a reservation for their successors")
        cluster.api.delete("deployments", "notebook", "default")
        wait_until(lambda: stacks.KAI_NAMESPACE not in apps(cluster, "gpu-1"), "the reservation to go")

    def test_nodes_for_virtual_machines_run_no_driver_and_name_their_resources_by_model(self, cluster):
        nodes = {"containers": {}, "passthrough": stacks.PASSTHROUGH, "vgpu": stacks.VGPU}
        for name, labels in nodes.items():
            cluster.add_node(name, "L4", labels=labels)
        stacks.install_for_virtual_machines(cluster)
        offered = [{"nvidia.com/gpu": 2}, {"nvidia.com/AD104GL_L4": 2}, {"nvidia.com/NVIDIA_L4-12Q": 4}]
        assert (list(map(cluster.resources, nodes)), drivers(cluster, nodes)) == (offered, [OLD_DRIVER, None, None])

    def test_kata_names_one_resource_for_every_model(self, cluster):
        cluster.add_node("gpu-1", "H100", labels=stacks.PASSTHROUGH)
        stacks.install_for_virtual_machines(cluster, "kata")
        assert cluster.resources("gpu-1") == {"nvidia.com/pgpu": 2}
