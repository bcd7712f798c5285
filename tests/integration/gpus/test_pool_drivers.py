"""A driver for each pool, through NVIDIADriver objects of ours, and objects that someone else keeps."""

import json

import pytest

from tests.integration.runners import code, codes, finding, finding_ids, statuses
from tests.integration.scenes import (
    DRIVER_OWNER,
    NEW_DRIVER,
    ROLL,
    account,
    await_reconcile,
    drivers,
    dying_after,
    expire_leases,
    foreign_object,
    leftovers,
    on,
    refused,
    run_remedy,
    uids,
)
from tests.sandbox.api import path_of
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, POOL, VALUES, WITH_DRA, WITH_OBJECTS
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import CHART
from tests.sandbox.simulator.driver import DOES_NOT_COMPILE
from tests.sandbox.simulator.world import is_driver
from tests.sandbox.waiting import wait_until

ROLLOUT, SET_VALUES, PLAN = "gpu_driver_rollout", "gpu_operator_values", "gpu_fleet_plan"
APPLY = {"apply": True, "chart_ref": str(CHART)}
LABEL = "gpuops.fleet/driver"
PRODUCT = "nvidia.com/gpu.product"
NEWER = "595.91.07"
NODES = ("a-1", "a-2", "b-1")
MANUAL = {"upgradePolicy": {"autoUpgrade": False}}
TAINT = "dedicated=a:NoSchedule"


def pool(version=NEW_DRIVER, **options):
    return [{"name": "a", "selector": {POOL: "a"}, "driver": {"version": version}, **options}]


def two_pools(cluster, names=NODES, values=WITH_OBJECTS):
    for name in names:
        cluster.add_node(name, "L4", pool=name[0])
    cluster.install_operator(values)


def objects(cluster):
    return {each["metadata"]["name"]: each["spec"] for each in cluster.api.list("nvidiadrivers")}


def driver_pod(cluster, name):
    return uids(filter(is_driver, cluster.pods(name, NAMESPACE)))


def label_unnoticed(cluster, name, labels):
    """Label a node once the operator has handled the earlier events, any of which would make it act on the label."""
    await_reconcile(cluster)
    cluster.api.patch("nodes", name, {"metadata": {"labels": labels}})


def test_a_pool_moves_to_its_driver_node_by_node_spares_a_job_and_moves_back(cluster, modules):
    two_pools(cluster)
    job, other = cluster.run_workload("job", on("a-2")), driver_pod(cluster, "b-1")
    assert finding(refused(cluster, modules, ROLLOUT, pools=pool()), "driver-restart-not-allowed")
    assert not modules.succeed(ROLLOUT, pools=pool(), nodes=["b-1"])["changed"]
    audit = cluster.sandbox.audit()
    predicted = modules.succeed(ROLLOUT, check=True, pools=pool(), **ROLL)
    assert audit.writes() == []
    with OutageWatch(cluster.api) as outages:
        first = modules.succeed(ROLLOUT, pools=pool(), **ROLL)
        assert codes(first) == codes(predicted) == {"a-1": "driver-replaced", "a-2": "busy"}
        assert (first["changed_objects"], finding(first, "pool-driver-created")["subject"]) == (
            ["NVIDIADriver gpuops-a"],
            "pool a",
        )
        assert (drivers(cluster, NODES), uids(cluster.workload_pods("job"))) == (
            [NEW_DRIVER, OLD_DRIVER, OLD_DRIVER],
            uids(job),
        )
        cluster.api.delete("deployments", "job", "default")
        modules.succeed(ROLLOUT, pools=pool(), drain={"busy": "wait"}, **ROLL)
        assert drivers(cluster, NODES) == [NEW_DRIVER, NEW_DRIVER, OLD_DRIVER]
        audit = cluster.sandbox.audit()
        assert (modules.succeed(ROLLOUT, pools=pool())["changed"], audit.writes()) == (False, [])
        modules.succeed(ROLLOUT, pools=pool(driver="default"), **ROLL)
    assert (drivers(cluster, NODES), list(objects(cluster))) == ([OLD_DRIVER] * 3, ["default"])
    assert (len(outages.most_out), driver_pod(cluster, "b-1"), leftovers(cluster)) == (1, other, [])
    assert LABEL not in cluster.labels("a-1")


@pytest.mark.slow
def test_converge_gives_the_object_the_fleets_values_and_taints_and_rolls_each_node_once(cluster, playbooks, modules):
    two_pools(cluster, ("a-1", "b-1"))
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    env = [{"name": "A", "value": "b"}]
    fleet = {
        "gpu_fleet_pools": pool(NEWER, taints=[TAINT]),
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER, "env": env}},
        "gpu_fleet_allow_driver_restart": True,
    }
    audit = cluster.sandbox.audit()
    dry = playbooks.converge(fleet, "--check", "--diff").output
    assert (audit.writes(), f"driver {NEW_DRIVER} -> {NEWER}" in dry, "NVIDIADriver gpuops-a" in dry) == (
        [],
        True,
        True,
    )
    with OutageWatch(cluster.api) as outages:
        assert "Converged" in playbooks.converge(fleet).output
    spec = objects(cluster)["gpuops-a"]
    assert (spec["env"], spec["tolerations"][-1]["key"], spec["upgradePolicy"]["autoUpgrade"]) == (
        env,
        "dedicated",
        False,
    )
    assert (drivers(cluster, ("a-1", "b-1")), cluster.taints("a-1")) == ([NEWER, NEW_DRIVER], [TAINT])
    assert (outages.drains("a-1"), outages.drains("b-1")) == (1, 1)
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


@pytest.mark.slow
def test_a_first_install_starts_the_pool_on_its_driver(cluster, playbooks):
    for name in ("a-1", "b-1"):
        cluster.add_node(name, "L4", pool=name[0])
    fleet = {"gpu_fleet_pools": pool(), "gpu_fleet_operator_values": WITH_OBJECTS}
    assert "Would change" in playbooks.converge(fleet, "--check").output
    playbooks.converge(fleet)
    wait_until(lambda: drivers(cluster, ("a-1", "b-1")) == [NEW_DRIVER, OLD_DRIVER], "each pool's driver")


@pytest.mark.slow
def test_one_run_switches_objects_on_and_moves_the_pool(cluster, playbooks, modules):
    two_pools(cluster, ("a-1", "b-1"), VALUES)
    lacking = finding(refused(cluster, modules, pools=pool(), **ROLL), "pool-driver-unavailable")
    fleet = {"gpu_fleet_pools": pool(), "gpu_fleet_operator_values": lacking["fix_values"]}
    with OutageWatch(cluster.api) as outages:
        playbooks.converge({**fleet, "gpu_fleet_allow_driver_restart": True})
    assert (drivers(cluster, ("a-1", "b-1")), len(outages.most_out)) == ([NEW_DRIVER, OLD_DRIVER], 1)
    assert outages.drains("a-1") == 1


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [None, NEW_DRIVER])
def test_a_bad_version_costs_one_node_and_is_rolled_back_in_the_pools_object(cluster, playbooks, modules, earlier):
    def pool(version, **options):
        """A node whose driver has failed loses this label."""
        return [{"name": "a", "selector": {POOL: "a", PRODUCT: "NVIDIA-L4"}, "driver": {"version": version}, **options}]

    two_pools(cluster)
    if earlier:
        modules.succeed(ROLLOUT, pools=pool(earlier), **ROLL)
    spared, revisions = driver_pod(cluster, "a-2"), cluster.release_revisions()
    fleet = {"gpu_fleet_pools": pool(DOES_NOT_COMPILE), "gpu_fleet_allow_driver_restart": True}
    output = playbooks.converge({**fleet, "gpu_fleet_rollback_driver": True}, fails=True).output
    assert f"[driver-rejected] pool a: driver.version: {DOES_NOT_COMPILE} failed on a-1" in output
    assert drivers(cluster, NODES) == [earlier or OLD_DRIVER] * 2 + [OLD_DRIVER]
    assert (driver_pod(cluster, "a-2"), cluster.cordoned(), cluster.release_revisions()) == (spared, set(), revisions)
    assert objects(cluster).get("gpuops-a", {}).get("version") == earlier
    tonight = refused(cluster, modules, pools=pool(DOES_NOT_COMPILE), **ROLL)
    assert (finding(tonight, "driver-rejected")["severity"], tonight["steps"]) == ("error", [])
    again = modules.succeed(PLAN, pools=pool(DOES_NOT_COMPILE, retry_failed=True), **ROLL)
    assert again["next_step"] == "operator"


@pytest.mark.slow
def test_a_recovery_cures_the_pools_object_and_a_converge_keeps_the_cure(cluster, playbooks, modules):
    two_pools(cluster, ("a-1", "b-1"))
    cluster.limit_memory("128Mi")
    values, other = cluster.release_values(), driver_pod(cluster, "b-1")
    arguments = {"pools": pool(), "ignore_findings": ["driver-memory-low"], **ROLL}
    assert "pool a" in finding(refused(cluster, modules, pools=pool(), **ROLL), "driver-memory-low")["subject"]
    modules.succeed(SET_VALUES, **APPLY, **arguments)
    starved = finding(modules.fail(ROLLOUT, pools=pool(), **ROLL), "driver-oom")
    assert ("to the driver of the pool a" in starved["remedy"], "fix_values" in starved) == (True, False)
    assert "[driver-cured] NVIDIADriver gpuops-a" in playbooks.run("gpuops.fleet.driver_recovery", {"a": 1}).output
    assert (cluster.driver("a-1"), cluster.cordoned()) == (NEW_DRIVER, set())
    assert (cluster.release_values(), driver_pod(cluster, "b-1")) == (values, other)
    assert modules.succeed(PLAN, **arguments)["steps"] == []


@pytest.mark.slow
def test_a_pool_switches_to_a_precompiled_driver_through_a_second_object(cluster, modules):
    two_pools(cluster, ("a-1", "a-2"))
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    with OutageWatch(cluster.api) as outages:
        modules.succeed(ROLLOUT, pools=pool(driver={"version": 580, "usePrecompiled": True}), **ROLL)
    assert (drivers(cluster, ("a-1", "a-2")), len(outages.most_out)) == (["580"] * 2, 1)
    assert list(objects(cluster)) == ["default", "gpuops-a-precompiled"]


@pytest.mark.slow
def test_a_run_that_is_killed_at_the_move_is_finished_by_the_next(cluster, modules):
    two_pools(cluster, ("a-1", "a-2"))
    modules.run(ROLLOUT, wrap_client=dying_after(sending=DRIVER_OWNER), pools=pool(), **ROLL)
    assert (cluster.labels("a-1")[LABEL], LABEL in cluster.labels("a-2")) == ("gpuops-a", False)
    expire_leases(cluster)
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    assert (drivers(cluster, ("a-1", "a-2")), cluster.cordoned(), leftovers(cluster)) == ([NEW_DRIVER] * 2, set(), [])


@pytest.mark.slow
def test_the_pools_nodes_are_ours_to_move_although_the_default_upgrades_itself(cluster, modules):
    two_pools(cluster, ("a-1",), {"driver": {**WITH_OBJECTS["driver"], "upgradePolicy": {"autoUpgrade": True}}})
    both = refused(cluster, modules, pools=pool(), overrides={"driver": {"version": NEWER}}, **ROLL)
    unpinned = finding(both, "driver-not-pinned")
    assert "a-1, which have yet to move" in unpinned["message"]
    manual = {"driver": {"version": NEWER, **unpinned["fix_values"]["driver"]}}
    warned = modules.succeed(PLAN, pools=pool(), overrides=manual, **ROLL)
    assert finding(warned, "driver-not-pinned")["severity"] == "warning"
    assert codes(modules.succeed(ROLLOUT, pools=pool(), **ROLL)) == {"a-1": "driver-replaced"}
    assert cluster.driver("a-1") == NEW_DRIVER


@pytest.mark.slow
def test_a_new_node_registers_with_the_pools_driver_and_labels(cluster, modules, playbooks):
    def born():
        node = {"metadata": {"name": "trial", "labels": {POOL: "a"}}}
        return cluster.api.request("POST", path_of("nodes"), node, dryRun="All")["metadata"]["labels"]

    two_pools(cluster, ("b-1",))
    pools = pool(labels={"team": "vision", "node-role.kubernetes.io/gpu": ""})
    modules.succeed(SET_VALUES, pools=pools, **APPLY)
    assert "admission-unproven" not in finding_ids(
        modules.succeed("gpu_node_taint", pools=pools, taint_at_admission=True)
    )
    wait_until(lambda: LABEL in born(), "the policy")
    node = playbooks.write(
        "node.json", json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": {POOL: "a"}}})
    )
    as_kubelet = ("--as=system:node:n", "--as-group=system:nodes", "--dry-run=server", "--validate=false")
    registered = cluster.sandbox.run("kubectl", "create", *as_kubelet, "-f", node)
    assert (registered.returncode, registered.stderr) == (0, "")
    cluster.add_node("a-1", "L4", pool="a")
    cluster.wait_until_working()
    assert (cluster.driver("a-1"), cluster.labels("a-1")["team"]) == (NEW_DRIVER, "vision")
    modules.succeed("gpu_node_taint", pools=pools)
    assert cluster.labels("a-1")["node-role.kubernetes.io/gpu"] == ""
    assert modules.succeed(PLAN, pools=pools, taint_at_admission=True)["steps"] == []
    modules.succeed("gpu_node_taint", pools=pool(), prune=True)
    assert ("team" in cluster.labels("a-1"), cluster.labels("a-1")[LABEL]) == (False, "gpuops-a")


@pytest.mark.slow
def test_our_label_on_a_running_node_does_not_move_it_without_a_drain(cluster, modules):
    two_pools(cluster, ("a-1", "a-2"))
    job, pod = cluster.run_workload("job", on("a-2")), driver_pod(cluster, "a-2")
    label_unnoticed(cluster, "a-2", {LABEL: "gpuops-a"})
    assert codes(modules.succeed(ROLLOUT, pools=pool(), **ROLL)) == {"a-1": "driver-replaced", "a-2": "busy"}
    assert (driver_pod(cluster, "a-2"), uids(cluster.workload_pods("job"))) == (pod, uids(job))

    label_unnoticed(cluster, "a-2", {LABEL: "gpuops-a"})
    audit = cluster.sandbox.audit()
    modules.succeed(SET_VALUES, pools=pool(), overrides={"dcgmExporter": {"enabled": False}}, **APPLY)
    assert next((write.resource, write.name) for write in audit.writes()) == ("nodes", "a-2")
    assert (driver_pod(cluster, "a-2"), uids(cluster.workload_pods("job"))) == (pod, uids(job))


@pytest.mark.slow
def test_putting_back_a_selector_that_was_edited_by_hand_kills_no_job(cluster, modules):
    two_pools(cluster, ("a-1",))
    modules.succeed(SET_VALUES, pools=pool(), **APPLY, **ROLL)
    cluster.api.patch("nvidiadrivers", "gpuops-a", {"spec": {"nodeSelector": {LABEL: None, POOL: "a"}}})
    wait_until(lambda: cluster.driver("a-1") == NEW_DRIVER, "the move")
    cluster.wait_until_working()
    job, pod = cluster.run_workload("job", on("a-1")), driver_pod(cluster, "a-1")
    modules.succeed(SET_VALUES, pools=pool(), **APPLY, **ROLL)
    wait_until(lambda: codes(modules.succeed(ROLLOUT, pools=pool(), **ROLL)) == {"a-1": "busy"}, "the new template")
    assert objects(cluster)["gpuops-a"]["nodeSelector"] == {LABEL: "gpuops-a"}
    assert (driver_pod(cluster, "a-1"), uids(cluster.workload_pods("job"))) == (pod, uids(job))


@pytest.mark.slow
def test_a_bad_setting_does_not_reject_the_version_that_the_pool_worked_with(cluster, modules):
    two_pools(cluster, ("a-1",))
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    starving = {"env": [{"name": "A", "value": "b"}], "resources": {"limits": {"memory": "512Mi"}}}
    bad = {"pools": pool(driver={"version": NEW_DRIVER, **starving}), **ROLL}
    modules.succeed(SET_VALUES, ignore_findings=["driver-memory-low"], **bad, **APPLY)
    assert finding(modules.fail(ROLLOUT, **bad), "driver-oom")
    assert "driver-rejected" not in finding_ids(modules.run(PLAN, rollback_driver=True, **bad))
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    assert (cluster.driver("a-1"), cluster.cordoned()) == (NEW_DRIVER, set())


@pytest.mark.slow
def test_an_object_that_a_busy_node_has_yet_to_leave_tolerates_a_new_taint(cluster, modules, playbooks):
    two_pools(cluster, ("a-1",))
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    job = cluster.run_workload("job", on("a-1"))
    playbooks.converge(
        {"gpu_fleet_pools": pool(driver="default", taints=[TAINT]), "gpu_fleet_allow_driver_restart": True}
    )
    assert (cluster.taints("a-1"), uids(cluster.workload_pods("job"))) == ([TAINT], uids(job))
    assert objects(cluster)["gpuops-a"]["tolerations"][-1]["key"] == "dedicated"


@pytest.mark.slow
def test_under_dra_a_pool_moves_too_but_not_to_a_driver_that_is_too_old(cluster, modules):
    two_pools(cluster, ("a-1",), WITH_DRA)
    assert finding(refused(cluster, modules, pools=pool(OLD_DRIVER), **ROLL), "dra-needs-newer-driver")
    modules.succeed(ROLLOUT, pools=pool(), **ROLL)
    assert {device["driverVersion"] for device in cluster.devices("a-1").values()} == {NEW_DRIVER}


@pytest.mark.slow
def test_what_would_disturb_other_nodes_is_refused_before_any_write(cluster, modules):
    two_pools(cluster)
    overlapping = [*pool(), {"name": "one", "nodes": ["a-2"], "driver": {"version": NEWER}}]
    assert "disagree on driver" in refused(cluster, modules, pools=overlapping, nodes=["b-1"], **ROLL)["msg"]
    login = account(cluster, modules, "rollouts")
    assert (
        "Not allowed to create nvidiadrivers"
        in refused(cluster, modules, ROLLOUT, pools=pool(), **ROLL, **login)["msg"]
    )

    cluster.add_driver_object("theirs", NEWER, {"special": "yes"}, **MANUAL)
    wait_until(lambda: cluster.api.get("nvidiadrivers", "theirs").get("status"), "the operator to see it")
    label_unnoticed(cluster, "b-1", {"special": "yes"})
    pending = finding(refused(cluster, modules, pools=pool(), **ROLL), "nvidiadriver-overlap")
    assert "b-1, which another object still owns" in pending["message"]
    new_values = refused(cluster, modules, SET_VALUES, overrides={"dcgmExporter": {"enabled": False}}, **APPLY)
    assert finding(new_values, "nvidiadriver-overlap") == pending
    cluster.api.patch("nodes", "b-1", {"metadata": {"labels": {"special": None}}})
    cluster.api.patch("nodes", "a-1", {"metadata": {"labels": {"special": "yes"}}})
    assert "a-1" in finding(refused(cluster, modules, pools=pool(), **ROLL), "nvidiadriver-overlap")["message"]
    cluster.api.patch("nodes", "a-1", {"metadata": {"labels": {"special": None}}})

    cluster.stop_operator()
    assert finding(refused(cluster, modules, pools=pool(), **ROLL), "pool-driver-unavailable")["subject"] == "operator"


@pytest.mark.slow
def test_no_node_moves_while_the_operator_refuses_an_object(cluster, modules):
    two_pools(cluster, ("a-1", "b-1"))
    modules.succeed(SET_VALUES, pools=pool(), **APPLY, **ROLL)
    cluster.add_driver_object("second-default", NEWER, None, default=True, **MANUAL)
    wait_until(lambda: "nvidiadriver-error" in finding_ids(modules.run(PLAN)), "the operator's refusal")
    assert code(refused(cluster, modules, ROLLOUT, pools=pool(), **ROLL), "a-1") == "driver-unavailable"


@pytest.mark.slow
def test_a_pool_that_is_left_out_or_has_host_drivers_is_named(cluster, modules):
    cluster.add_node("a-2", "L4", pool="a", host_driver=OLD_DRIVER, labels={"nvidia.com/gpu.deploy.driver": "false"})
    two_pools(cluster, ("a-1",))
    assert "a-2" in finding(modules.succeed(ROLLOUT, pools=pool(), **ROLL), "pool-driver-unused")["message"]
    left_out = modules.succeed(PLAN)
    assert (finding(left_out, "pool-driver-undeclared")["severity"], left_out["steps"]) == ("info", [])
    cluster.api.patch("nodes", "a-1", {"metadata": {"labels": {POOL: "b"}}})
    assert "a-1 left the pool" in finding(modules.succeed(PLAN, pools=pool()), "pool-driver-undeclared")["message"]
    modules.succeed(ROLLOUT, driver="default", **ROLL)
    assert (cluster.driver("a-1"), list(objects(cluster))) == (OLD_DRIVER, ["default"])


@pytest.mark.slow
def test_someone_elses_object_gets_the_change_to_make_and_no_write(cluster, modules):
    two_pools(cluster, ("a-1", "b-1"))
    foreign_object(cluster)
    new_default = modules.succeed(PLAN, overrides={"driver": {"version": NEWER}}, **ROLL)
    assert statuses(new_default) == {"b-1": "changed"}

    tainted = refused(cluster, modules, pools=[{"name": "a", "nodes": ["a-1"], "taints": [TAINT]}], **ROLL)
    assert "kubectl patch nvidiadriver theirs" in finding(tainted, "taint-not-tolerated")["remedy"]
    assert (tainted["refused"], tainted["next_step"]) == (True, None)

    secret = pool(driver={"version": NEWER, "env": [{"name": "API_TOKEN", "value": "s3cr3t-value"}]})
    by_hand = finding(refused(cluster, modules, pools=secret, **ROLL), "nvidiadriver-not-ours")
    assert by_hand["remedy"].endswith("kubectl edit nvidiadriver theirs")
    run_remedy(cluster, finding(refused(cluster, modules, pools=pool(NEWER), **ROLL), "nvidiadriver-not-ours"))
    wait_until(lambda: modules.succeed(ROLLOUT, pools=pool(NEWER), **ROLL)["changed"], "the new template")
    assert (cluster.driver("a-1"), list(objects(cluster))) == (NEWER, ["default", "theirs"])


@pytest.mark.slow
def test_a_cure_or_a_rollback_of_someone_elses_object_is_given_and_the_values_stay(cluster, playbooks, modules):
    def change(**spec):
        cluster.api.patch("nvidiadrivers", "theirs", {"spec": spec})
        return wait_until(lambda: (result := modules.run(ROLLOUT, **ROLL))["failed"] and result, "the failure")

    two_pools(cluster)
    foreign_object(cluster)
    values = cluster.release_values()
    starved = finding(change(version=NEWER, resources={"limits": {"memory": "512Mi"}}), "driver-oom")
    output = playbooks.run("gpuops.fleet.driver_recovery", {"a": 1}, fails=True).output
    assert ("kubectl patch nvidiadriver theirs" in output, "driver-cured" in output) == (True, False)
    rollback = finding(modules.run(PLAN, rollback_driver=True, **ROLL), "nvidiadriver-not-ours")
    assert json.dumps({"spec": {"version": NEW_DRIVER}}) in rollback["remedy"]
    run_remedy(cluster, starved)
    wait_until(lambda: not modules.run(ROLLOUT, **ROLL)["failed"], "the cure")
    assert (drivers(cluster, NODES), cluster.release_values()) == ([NEWER, NEWER, OLD_DRIVER], values)


def test_a_selection_does_not_keep_a_new_version_from_other_nodes_and_says_so(cluster, modules):
    two_pools(cluster, ("a-1", "b-1"), VALUES)
    change = {"overrides": {"driver": {"version": NEW_DRIVER}}, **ROLL}
    assert "b-1" in finding(modules.succeed(PLAN, selector={POOL: "a"}, **change), "driver-not-pinned")["message"]
    assert "driver-not-pinned" not in finding_ids(modules.succeed(PLAN, **change))
