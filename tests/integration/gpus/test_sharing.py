"""Time-slicing, MPS and labels for each pool."""

import json

import pytest
import yaml

from tests.integration.runners import all_codes, code, codes, finding, finding_ids
from tests.integration.scenes import (
    dying_after,
    expire_leases,
    foreign_object,
    leftovers,
    on,
    record,
    refused,
    run_remedy,
    uids,
)
from tests.sandbox.cluster import NAMESPACE, POOL, VALUES, WITH_OBJECTS
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import CHART
from tests.sandbox.waiting import wait_until

ROLLOUT, TAINT, SET_VALUES, PLAN = "gpu_node_rollout", "gpu_node_taint", "gpu_operator_values", "gpu_fleet_plan"
APPLY = {"apply": True, "chart_ref": str(CHART)}
GPU, PRODUCT, CONFIG = "nvidia.com/gpu", "nvidia.com/gpu.product", "nvidia.com/device-plugin.config"
BY_FOUR = {"time_slicing": 4}


def nodes(cluster, *names, model="L4", values=VALUES):
    for name in names:
        cluster.add_node(name, model, pool=name[0])
    cluster.install_operator(values)


def pool(**options):
    return [{"name": "a", "selector": {POOL: "a"}, **options}]


def share(modules, **arguments):
    """Do what a converge does: publish the configs, wait for the operator, and roll."""
    declared = {name: value for name, value in arguments.items() if name in ("pools", "sharing")}
    modules.succeed(SET_VALUES, **APPLY, **declared)
    modules.succeed(PLAN, done=["operator"], **declared)
    return modules.succeed(ROLLOUT, **arguments)


def offered(cluster, *names):
    return [cluster.resources(name).get(GPU) for name in names]


def test_replicas_reach_a_pool_node_by_node_and_spare_a_job(cluster, modules):
    nodes(cluster, "a-1", "a-2", "b-1")
    job = cluster.run_workload("job", on("a-2"))
    assert code(refused(cluster, modules, ROLLOUT, pools=pool(sharing=BY_FOUR)), "a-1") == "sharing-unavailable"
    audit = cluster.sandbox.audit()
    predicted = modules.succeed(PLAN, check=True, pools=pool(sharing=BY_FOUR))
    assert (audit.writes(), predicted["steps"], finding_ids(predicted)) == (
        [],
        ["operator", "sharing"],
        {"product-label-renamed"},
    )
    assert (
        codes(share(modules, pools=pool(sharing=BY_FOUR)))
        == codes(predicted)
        == {"a-1": "sharing-applied", "a-2": "busy"}
    )
    assert (offered(cluster, "a-1", "a-2", "b-1"), uids(cluster.workload_pods("job"))) == ([8, 2, 2], uids(job))
    with OutageWatch(cluster.api) as outages:
        share(modules, pools=pool(sharing={"time_slicing": 2}), drain={"busy": "evict"})
    assert (offered(cluster, "a-1", "a-2", "b-1"), len(outages.most_out), leftovers(cluster)) == ([4, 4, 2], 1, [])
    assert modules.succeed(PLAN, pools=pool(sharing={"time_slicing": 2}))["steps"] == []


@pytest.mark.slow
def test_pools_and_taints_by_product_outlast_its_new_name(cluster, playbooks):
    nodes(cluster, "a-1")
    taint = {"key": PRODUCT, "value_from_label": PRODUCT, "effect": "NoSchedule"}
    pools = [{"name": "l4", "selector": {PRODUCT: "NVIDIA-L4"}, "taints": [taint], "sharing": BY_FOUR}]
    fleet = {"gpu_fleet_pools": pools, "gpu_fleet_prune": True, "gpu_fleet_allow_driver_restart": True}
    output = playbooks.converge(fleet).output
    assert ("Converged" in output, "[product-label-renamed]" in output) == (True, True)
    assert (cluster.labels("a-1")[PRODUCT], offered(cluster, "a-1")) == ("NVIDIA-L4-SHARED", [8])
    assert cluster.taints("a-1") == [f"{PRODUCT}=NVIDIA-L4:NoSchedule"]
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])
    pools[0]["sharing"] = "none"
    playbooks.play(fleet, roles=["gpuops.fleet.sharing"])
    assert (offered(cluster, "a-1"), CONFIG in cluster.labels("a-1")) == ([2], False)


@pytest.mark.slow
def test_mig_slices_are_time_sliced_in_one_drain(cluster, playbooks):
    nodes(cluster, "a-1", model="H100", values={**VALUES, "mig": {"strategy": "mixed"}})
    fleet = {"gpu_fleet_pools": pool(mig_config="all-balanced", sharing={"time_slicing": 3})}
    with OutageWatch(cluster.api) as outages:
        assert "Converged" in playbooks.converge(fleet).output
    slices = {"nvidia.com/mig-1g.10gb": 12, "nvidia.com/mig-2g.20gb": 6, "nvidia.com/mig-3g.40gb": 6}
    assert (cluster.resources("a-1"), outages.drains("a-1"), playbooks.converge(fleet).changed) == (slices, 1, 0)


@pytest.mark.slow
def test_mps_and_mig_never_meet_on_a_node(cluster, modules):
    nodes(cluster, "a-1", model="H100")
    mps, sliced = {"sharing": {"mps": 4}}, {"mig_config": "all-3g.40gb"}
    assert (
        "MIG devices"
        in finding(refused(cluster, modules, pools=pool(**mps, **sliced)), "sharing-impossible")["message"]
    )
    mixed = refused(cluster, modules, pools=pool(**mps), overrides={"mig": {"strategy": "mixed"}})
    assert "mixed" in finding(mixed, "sharing-impossible")["message"]
    share(modules, pools=pool(**mps))
    assert (offered(cluster, "a-1"), cluster.labels("a-1")["nvidia.com/gpu.sharing-strategy"]) == ([8], "mps")
    assert finding(refused(cluster, modules, "mig_config_apply", pools=pool(**sliced)), "sharing-impossible")

    leaving = share(modules, pools=pool(sharing={"time_slicing": 3}, **sliced))
    assert (all_codes(leaving, "a-1"), offered(cluster, "a-1")) == (["sharing-applied", "mig-applied"], [12])
    entering = share(modules, pools=pool(**mps, mig_config="all-disabled"))
    assert (all_codes(entering, "a-1"), offered(cluster, "a-1")) == (["mig-applied", "sharing-applied"], [8])


@pytest.mark.slow
def test_the_users_own_configs_stay_and_values_files_keep_ours(cluster, modules, tmp_path):
    shared = {"resources": [{"name": GPU, "replicas": 4}], "failRequestsGreaterThanOne": True}
    own = yaml.safe_dump(
        {"version": "v1", "flags": {"plugin": {"passDeviceSpecs": True}}, "sharing": {"timeSlicing": shared}}
    )
    values = {
        **VALUES,
        "devicePlugin": {"config": {"create": True, "name": "mine", "default": "any", "data": {"any": own}}},
    }
    nodes(cluster, "a-1", "b-1", "c-1", values=values)
    pools = [*pool(sharing={"time_slicing": 2}), {"name": "b", "nodes": ["b-1"], "sharing": "none"}]
    assert codes(share(modules, pools=pools, sharing=BY_FOUR)).keys() == {"a-1", "b-1"}
    assert offered(cluster, "a-1", "b-1", "c-1") == [4, 2, 8]
    data = cluster.api.get("configmaps", "mine", NAMESPACE)["data"]
    ours = yaml.safe_load(data[cluster.labels("a-1")[CONFIG]])
    assert (data["any"], ours["flags"]) == (own, {"plugin": {"passDeviceSpecs": True}})
    assert ours["sharing"]["timeSlicing"]["failRequestsGreaterThanOne"]
    assert (
        modules.succeed(PLAN, src=[{"path": str(tmp_path / "values.json"), "text": json.dumps(values)}])["steps"] == []
    )


@pytest.mark.slow
def test_someone_elses_config_map_gets_the_change_to_make(cluster, modules):
    cluster.api.create("namespaces", {"metadata": {"name": NAMESPACE}}, ignore=[409])
    cluster.api.create("configmaps", {"metadata": {"name": "theirs"}, "data": {"any": "version: v1"}}, NAMESPACE)
    nodes(cluster, "a-1", values={**VALUES, "devicePlugin": {"config": {"name": "theirs", "default": "any"}}})
    result = refused(cluster, modules, sharing=BY_FOUR)
    assert (code(result, "a-1"), result["steps"]) == ("sharing-unavailable", [])
    run_remedy(cluster, finding(result, "sharing-config-missing"))
    modules.succeed(ROLLOUT, sharing=BY_FOUR)
    assert (offered(cluster, "a-1"), cluster.release_revisions()) == ([8], 1)


@pytest.mark.slow
def test_an_operator_without_a_release_gets_our_config_map(cluster, modules):
    cluster.add_node("a-1", "L4", pool="a")
    cluster.install_operator_without_helm()
    share(modules, sharing=BY_FOUR)
    share(modules, sharing={"time_slicing": 3})
    assert (offered(cluster, "a-1"), modules.succeed(PLAN, sharing={"time_slicing": 3})["steps"]) == ([6], [])


@pytest.mark.slow
def test_a_run_that_is_killed_at_the_label_is_finished_by_the_next(cluster, modules):
    nodes(cluster, "a-1")
    modules.succeed(SET_VALUES, **APPLY, sharing=BY_FOUR)
    modules.succeed(PLAN, done=["operator"])
    modules.run(ROLLOUT, wrap_client=dying_after(sending=CONFIG), sharing=BY_FOUR)
    assert (record(cluster, "a-1")["format"], cluster.cordoned()) == (2, {"a-1"})
    expire_leases(cluster)
    modules.succeed(ROLLOUT, sharing=BY_FOUR)
    assert (offered(cluster, "a-1"), cluster.cordoned(), leftovers(cluster)) == ([8], set(), [])


@pytest.mark.slow
def test_a_node_whose_label_names_no_config_is_repaired(cluster, modules):
    nodes(cluster, "a-1")
    share(modules, sharing=BY_FOUR)
    cluster.api.patch("nodes", "a-1", {"metadata": {"labels": {CONFIG: "misspelt"}}})
    plugin = cluster.operand("a-1", "nvidia-device-plugin-daemonset")
    cluster.api.delete("pods", plugin["metadata"]["name"], NAMESPACE)
    wait_until(lambda: not cluster.resources("a-1"), "the plugin to stop")
    wait_until(lambda: modules.succeed(ROLLOUT, sharing=BY_FOUR)["changed"], "the plugin to fail")
    assert offered(cluster, "a-1") == [8]


def test_labels_are_kept_and_pruned_and_other_peoples_stay(cluster, modules):
    cluster.add_node("a-1", pool="a", labels={"theirs": "x", "same": "y"})
    pools = [*pool(labels={"team": "vision", "same": "y"}), {"name": "one", "nodes": ["a-1"], "labels": {"rank": 1}}]
    predicted = modules.succeed(TAINT, check=True, pools=pools)
    assert "team" not in cluster.labels("a-1")
    assert codes(modules.succeed(TAINT, pools=pools)) == codes(predicted) == {"a-1": "labels-changed"}
    assert not modules.succeed(TAINT, pools=pools)["changed"]
    assert not modules.succeed(TAINT, pools=pool(labels={}))["changed"]
    modules.succeed(TAINT, pools=pool(labels={"team": "speech"}), prune=True)
    kept = {key: value for key, value in cluster.labels("a-1").items() if "/" not in key}
    assert kept == {"theirs": "x", "same": "y", "team": "speech"}


@pytest.mark.slow
def test_a_label_that_would_move_a_driver_is_refused(cluster, modules):
    nodes(cluster, "a-1", "b-1", values=WITH_OBJECTS)
    foreign_object(cluster)
    for name, label in (("a-1", "b"), ("b-1", "a")):
        result = refused(cluster, modules, TAINT, nodes=[name], labels={POOL: label})
        assert (code(result, name), finding_ids(result)) == ("label-refused", {"label-moves-stack"})


@pytest.mark.slow
def test_nodes_follow_an_edit_of_the_default_config_and_a_hand_edit_of_ours_has_a_remedy(cluster, modules):
    def values(flag):
        text = yaml.safe_dump({"version": "v1", "flags": {"plugin": {"passDeviceSpecs": flag}}})
        return {"devicePlugin": {"config": {"create": True, "name": "mine", "default": "any", "data": {"any": text}}}}

    def config():
        return cluster.api.get("configmaps", "mine", NAMESPACE)["data"][cluster.labels("a-1")[CONFIG]]

    nodes(cluster, "a-1", values={**VALUES, **values(False)})
    share(modules, sharing=BY_FOUR)
    modules.succeed(SET_VALUES, **APPLY, sharing=BY_FOUR, overrides=values(True))
    assert codes(share(modules, sharing=BY_FOUR)) == {"a-1": "sharing-applied"}
    right = config()
    assert ("passDeviceSpecs: true" in right, offered(cluster, "a-1")) == (True, [8])

    edit = {"data": {cluster.labels("a-1")[CONFIG]: right.replace("replicas: 4", "replicas: 8")}}
    cluster.api.patch("configmaps", "mine", edit, NAMESPACE)
    run_remedy(cluster, finding(refused(cluster, modules, sharing=BY_FOUR), "sharing-config-missing"))
    assert (config(), modules.succeed(PLAN, sharing=BY_FOUR)["steps"]) == (right, [])
