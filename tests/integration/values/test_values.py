"""The values that gpu_operator_values works out, and the changes that it refuses without consent."""

import json

import pytest
import yaml

from tests.integration.runners import code, finding
from tests.integration.scenes import NEW_DRIVER, ROLL, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.sandbox import CHART

MODULE = "gpu_operator_values"
UPGRADE = {"overrides": {"driver": {"version": NEW_DRIVER}}, **ROLL}


def inline(values):
    return {"path": "values.json", "text": json.dumps(values)}


def apply(cluster, result):
    values = json.dumps(result["release_values"])
    cluster.helm("upgrade", "gpu-operator", CHART, "--values", "-", input=values, stdin=None)


def test_a_misspelt_node_is_refused_before_helm_runs(cluster, modules):
    working_nodes(cluster, 1)
    audit, change = cluster.sandbox.audit(), {"gfd": {"env": [{"name": "A", "value": "b"}]}}
    for options in ({}, {"apply": True, "chart_ref": str(CHART), "overrides": change}):
        assert "no node 'gpu-typo'" in modules.fail(MODULE, nodes=["gpu-typo"], **options)["msg"]
    assert audit.writes() == []


def test_values_start_from_the_last_deployed_revision_not_a_failed_one(cluster, modules):
    working_nodes(cluster, 1, gfd={"env": []})
    cluster.sandbox.run("helm", "upgrade", "gpu-operator", CHART, "-n", NAMESPACE, "--set", "mig.strategy=bad")
    assert cluster.release_values() == {"mig": {"strategy": "bad"}}
    audit = cluster.sandbox.audit()
    result = modules.succeed(MODULE, **UPGRADE)
    assert result["release_values"] == {"driver": {**VALUES["driver"], "version": NEW_DRIVER}, "gfd": {"env": []}}
    assert result["impact"] == {
        "changed": ["driver.version"],
        "operands": ["driver"],
        "restarts_driver": True,
        "driver_nodes": 1,
        "gpu_pods": 0,
    }
    assert (result["changed"], audit.writes()) == (False, [])


def test_an_empty_values_file_does_not_wipe_the_release(cluster, modules):
    working_nodes(cluster, 1)
    assert "hold no values" in modules.fail(MODULE, src=[inline({})])["msg"]


def test_a_toleration_restarts_drivers_too_and_needs_consent(cluster, modules):
    working_nodes(cluster, 1)
    result = modules.fail(MODULE, taints=["team=ml:NoSchedule"])
    assert finding(result, "driver-restart-not-allowed")["subject"] == "daemonsets.tolerations"


def test_switching_auto_upgrade_on_over_outdated_drivers_needs_consent(cluster, modules):
    working_nodes(cluster, 1)
    switch = {"driver": {"upgradePolicy": {"autoUpgrade": True}}}
    assert not modules.succeed(MODULE, overrides=switch)["impact"]["restarts_driver"]
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    assert (
        "on 1 node (gpu-1)" in finding(modules.fail(MODULE, overrides=switch), "driver-restart-not-allowed")["message"]
    )


def test_with_auto_upgrade_on_we_say_so_before_causing_an_upgrade(cluster, modules):
    working_nodes(cluster, 1, driver={"version": OLD_DRIVER})
    assert finding(modules.succeed(MODULE, **UPGRADE), "auto-upgrade-on")["severity"] == "warning"


def test_an_operator_that_flux_owns_gets_a_change_to_commit_and_other_steps_go_on(cluster, modules):
    working_nodes(cluster, 1)
    cluster.api.patch(
        "clusterpolicies", "cluster-policy", {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "x"}}}
    )
    plan = modules.fail("gpu_fleet_plan", **UPGRADE, taints=["nvidia.com/gpu:NoSchedule"])
    assert finding(plan, "change-to-commit")["fix_values"] == UPGRADE["overrides"]
    assert (plan["steps"], plan["next_step"]) == (["taints"], "taints")


def test_a_hand_patched_driver_version_is_not_rolled_out(cluster, modules):
    working_nodes(cluster, 1)
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    plan = modules.fail("gpu_fleet_plan", overrides=VALUES, **ROLL)
    assert (finding(plan, "policy-drift")["subject"], plan["next_step"]) == ("driver.version", None)


def test_a_paused_node_is_not_handed_to_the_operators_controller(cluster, modules):
    working_nodes(cluster, 1, driver={"version": OLD_DRIVER})
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {"gpuops.fleet/paused": "benchmark"}}})
    assert "paused on gpu-1" in finding(modules.fail("gpu_fleet_plan", **UPGRADE), "upgrade-paused")["message"]


def test_a_paused_cluster_gets_no_values_that_restart_drivers(cluster, modules):
    working_nodes(cluster, 1)
    paused = {"name": "gpuops-fleet", "annotations": {"gpuops.fleet/paused": "freeze"}}
    cluster.api.create("namespaces", {"metadata": paused})
    plan = modules.fail("gpu_fleet_plan", **UPGRADE)
    assert (finding(plan, "upgrade-paused")["severity"], plan["next_step"]) == ("error", None)


@pytest.mark.slow
def test_published_mig_configs_keep_the_stock_names_in_use_and_never_change_under_a_node(cluster, modules):
    cluster.add_node("stock", "A100")
    working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
    modules.succeed("mig_config_apply", config="all-2g.10gb", nodes=["stock"])
    declared = {"mig_configs": {"halves": {"3g.40gb": 2}}}
    apply(cluster, modules.succeed(MODULE, **declared))
    published = cluster.api.get("configmaps", "gpuops-fleet-mig-config", NAMESPACE)["data"]["config.yaml"]
    assert set(yaml.safe_load(published)["mig-configs"]) == {"all-disabled", "all-2g.10gb", "halves"}
    assert not modules.succeed(MODULE, **declared)["needs_upgrade"]

    modules.succeed("gpu_fleet_plan", done=["operator"])
    modules.succeed("mig_config_apply", config="halves", nodes=["gpu-1"])
    base = {**VALUES, "mig": {"strategy": "mixed"}}
    edited = published.replace("3g.40gb: 2", "3g.40gb: 1")
    for change, problem in (
        ({"overrides": {"migManager": {"config": {"data": {"config.yaml": edited}}}}}, "redefine it"),
        ({"src": [inline(base)]}, "drop its definition"),
        ({"overrides": {"mig": {"strategy": "none"}}}, "cannot work"),
    ):
        assert problem in finding(modules.fail(MODULE, **change), "mig-config-in-use")["message"]
    assert finding(modules.succeed(MODULE, overrides={"mig": {"strategy": "single"}}), "resources-change")
    assert not modules.succeed(MODULE, **declared, src=[inline(base)], steps=["driver_rollout"])["needs_upgrade"]

    # The manager's mounted copy is now out of date, and stays so for longer than the node may take.
    cluster.world.delays.volume_refresh = 3600
    apply(cluster, modules.succeed(MODULE, mig_configs={"whole": {"7g.80gb": 1}}))
    modules.succeed("mig_config_apply", config="whole", nodes=["gpu-1"])
    assert cluster.resources("gpu-1") == {"nvidia.com/mig-7g.80gb": 2}
    assert cluster.resources("stock") == {"nvidia.com/mig-2g.10gb": 6}


def test_mig_is_verified_through_time_slicing_and_skips_gpus_without_it(cluster, modules):
    shared = {"renameByDefault": True, "resources": [{"name": "nvidia.com/mig-3g.40gb", "replicas": 3}]}
    data = {"any": yaml.safe_dump({"version": "v1", "sharing": {"timeSlicing": shared}})}
    config = {"create": True, "name": "slices", "default": "any", "data": data}
    cluster.add_node("l4", "L4")
    working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"}, devicePlugin={"config": config})
    assert finding(modules.succeed("mig_config_apply", config="all-3g.40gb"), "mig-not-applicable")
    assert cluster.resources("gpu-1") == {"nvidia.com/mig-3g.40gb.shared": 12}


def test_a_gpu_node_that_the_operator_has_not_started_on_is_not_called_ok(cluster, modules):
    working_nodes(cluster, 1)
    cluster.stop_operator()
    cluster.add_node("new", "L4", labels={"feature.node.kubernetes.io/pci-10de.present": "true"})
    assert code(modules.succeed("gpu_fleet_plan"), "new") == "node-unhealthy"
    assert modules.succeed("gpu_fleet_info", nodes=["new"])["gpu_nodes"][0]["health"] == "labels-pending"


def test_an_operator_that_does_not_react_fails_the_plan(cluster, modules):
    working_nodes(cluster, 1)
    cluster.stop_operator()
    apply(cluster, modules.succeed(MODULE, **UPGRADE))
    plan = modules.fail("gpu_fleet_plan", **UPGRADE, done=["operator"], settle_timeout=1)
    assert "nvidia-driver-daemonset" in finding(plan, "operator-lagging")["message"]
    assert plan["next_step"] is None
