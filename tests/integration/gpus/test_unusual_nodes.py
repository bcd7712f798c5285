"""Nodes that lack what most GPU nodes have: a GPU resource, their GPU labels, or MIG."""

import pytest

from tests.integration.people import BAD_DRIVER, delete_operand
from tests.integration.runners import codes, finding, statuses
from tests.integration.scenes import NEW_DRIVER, ROLL, outdated_nodes, working_nodes
from tests.sandbox.cluster import OLD_DRIVER, WITH_DRA
from tests.sandbox.waiting import wait_until

DRAIN, DRIVER = "gpu_node_drain", "gpu_driver_rollout"
PRODUCT = "nvidia.com/gpu.product"


class TestWithoutAGpuResource:
    def test_nodes_that_dra_serves_need_room_in_the_budget(self, cluster, modules):
        names = working_nodes(cluster, 2, **WITH_DRA)
        assert [cluster.resources(name) for name in names] == [{}, {}]
        audit = cluster.sandbox.audit()
        assert codes(modules.fail(DRAIN, nodes=names, max_unavailable=1)) == dict.fromkeys(names, "max-unavailable")
        assert audit.writes() == []
        assert codes(modules.succeed(DRAIN, nodes=["gpu-1"], max_unavailable=1)) == {"gpu-1": "held"}
        assert codes(modules.fail(DRAIN, nodes=["gpu-2"], max_unavailable=1)) == {"gpu-2": "max-unavailable"}
        assert cluster.cordoned() == {"gpu-1"}

    @pytest.mark.slow
    def test_a_node_that_is_meant_to_have_no_device_plugin_leaves_the_room_to_others(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.add_node("other", "L4", labels={"nvidia.com/gpu.deploy.device-plugin": "false"})
        wait_until(lambda: cluster.driver("other"), "its driver")
        assert codes(modules.succeed(DRIVER, **ROLL, nodes=["gpu-1"], max_unavailable=1)) == {
            "gpu-1": "driver-replaced"
        }
        assert (cluster.resources("other"), cluster.driver("gpu-1")) == ({}, NEW_DRIVER)


@pytest.mark.slow
def test_a_member_whose_gpu_labels_went_with_its_driver_keeps_its_pools_window(cluster, modules):
    outdated_nodes(cluster, 1, BAD_DRIVER)
    pool = {"name": "l4", "selector": {PRODUCT: cluster.labels("gpu-1")[PRODUCT]}}
    delete_operand(cluster, "gpu-1")
    wait_until(lambda: "ImagePull" in str(cluster.operand("gpu-1", "nvidia-driver-daemonset")), "the driver to break")
    wait_until(lambda: PRODUCT not in cluster.labels("gpu-1"), "its GPU labels to go")
    cluster.change_policy({"driver": {"version": OLD_DRIVER}})
    audit = cluster.sandbox.audit()
    result = modules.succeed(DRIVER, pools=[{**pool, "start_before": "2020-01-01T00:00:00Z"}])
    assert (codes(result), audit.writes()) == ({"gpu-1": "window-closed"}, [])
    assert codes(modules.succeed(DRIVER, check=True, pools=[pool])) == {"gpu-1": "driver-replaced"}


class TestAFleetWideMigConfig:
    def test_it_leaves_no_work_on_a_gpu_without_mig(self, cluster, modules):
        cluster.add_node("l4", "L4")
        working_nodes(cluster, 1, "H100")
        result = modules.succeed("mig_config_apply", config="all-1g.10gb", check=True)
        assert (statuses(result), result["summary"]["ok"]) == ({"gpu-1": "changed"}, 1)
        assert finding(result, "mig-not-applicable")["severity"] == "info"
        assert statuses(modules.succeed("gpu_fleet_plan", mig_config="all-1g.10gb")) == {"gpu-1": "changed"}

    @pytest.mark.slow
    def test_it_is_no_drift_there(self, cluster, modules, playbooks):
        cluster.add_node("l4", "L4")
        working_nodes(cluster, 1, "H100")
        modules.succeed("mig_config_apply", config="all-1g.10gb")
        fleet = {"gpu_fleet_mig_config": "all-1g.10gb", "gpu_fleet_fail_on_drift": True}
        assert playbooks.converge(fleet, "--check").changed == 0
        assert [cluster.resources(name) for name in ("gpu-1", "l4")] == [{"nvidia.com/gpu": 14}, {"nvidia.com/gpu": 2}]
