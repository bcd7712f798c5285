"""Plan, approve, apply: a run with a saved plan does nothing beyond it."""

import json

import pytest

from tests.integration.runners import all_codes, codes, finding, finding_ids, source, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    await_phase,
    bare_gpu_pod,
    drivers,
    events,
    expire_leases,
    leftovers,
    on,
    outdated_nodes,
    uids,
    working_nodes,
)
from tests.sandbox.cluster import CHART, OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.simulator.driver import DOES_NOT_COMPILE
from tests.sandbox.waiting import wait_until

EVICT = {**ROLL, "drain": {"busy": "evict"}, "max_unavailable": "100%"}
TAINT = "nvidia.com/gpu=true:NoSchedule"


def chart(cluster):
    variables = json.loads(cluster.sandbox.chart_variables.read_text())
    return {name.removeprefix("gpu_fleet_"): value for name, value in variables.items()}


def saved(modules, **fleet):
    return modules.converge(check=True, plan_out="artifact", **fleet)["plan"]["saved_plan"]


def test_only_the_plans_nodes_are_changed_and_only_its_workloads_evicted(cluster, jobs, modules):
    names = outdated_nodes(cluster, 3)
    cluster.run_workload("chat", on("gpu-1"))
    jobs.run("train", "gpu-3")
    fleet = {**EVICT, "taints": [TAINT]}
    audit = cluster.sandbox.audit()
    result = modules.converge(check=True, plan_out="artifact", **fleet)["plan"]
    assert audit.writes() == []
    assert result["batches"][0]["nodes"] == ["gpu-2"]
    evicted = {job["name"]: job["action"] for batch in result["batches"] for job in batch["jobs"]}
    assert evicted == {"Deployment default/chat": "evict", "Job default/train": "evict"}
    assert (result["estimate"]["most_nodes_out"], result["estimate"]["most_gpus_out"]) == (1, 2)

    jobs.finish("train")
    late = uids(jobs.run("late", "gpu-2"))
    cluster.change_policy({"driver": {"version": OLD_DRIVER}})
    cluster.add_node("gpu-4", "L4")
    cluster.wait_until_working()
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    for _ in range(2):
        left = modules.converge(plan_in=[result["saved_plan"]], **fleet)["plan"]
        assert codes(left) == {"gpu-2": "plan-stale", "gpu-4": "plan-stale"}
        assert set(statuses(left).values()) == {"skipped"}
    assert drivers(cluster, [*names, "gpu-4"]) == [NEW_DRIVER, OLD_DRIVER, NEW_DRIVER, OLD_DRIVER]
    assert (uids(jobs.pods("late")), cluster.taints("gpu-4"), cluster.cordoned()) == (late, [], set())

    jobs.finish("late")
    modules.converge(plan_in=[result["saved_plan"]], start_within="1h", **fleet)
    assert drivers(cluster, ["gpu-2", "gpu-4"]) == [NEW_DRIVER, OLD_DRIVER]


def test_another_cluster_other_input_and_other_values_are_refused_before_any_write(cluster, modules):
    working_nodes(cluster, 1)
    fleet = {**ROLL, **chart(cluster), "operator_values": {"driver": {"version": NEW_DRIVER}}}
    plan = saved(modules, **fleet)
    assert NEW_DRIVER not in json.dumps({**plan, "nodes": None})
    audit = cluster.sandbox.audit()
    for change, cause in (
        ({"plan_in": [{**plan, "cluster_id": "another"}]}, "another cluster"),
        ({"plan_in": [{**plan, "nodes": []}]}, "nodes must be an object"),
        ({"plan_in": [plan], "drain": {"busy": "evict"}}, "drain changed"),
        ({"plan_in": [plan], "operator_values": {"driver": {"version": "595.91.07"}}}, "operator_values changed"),
        ({"plan_out": "artifact"}, "--check"),
    ):
        assert cause in modules.converge(**{**fleet, **change})["msg"]
    assert audit.writes() == []

    cluster.helm("upgrade", "gpu-operator", CHART, "--reuse-values", "--set", "mig.strategy=mixed")
    audit = cluster.sandbox.audit()
    refused = modules.converge(plan_in=[plan], **fleet)
    assert (refused["failed"], finding(refused["plan"], "plan-stale")["severity"]) == (True, "error")
    assert audit.writes() == []


def test_a_plan_allows_no_namesake_no_second_restart_and_no_other_pools_taints(cluster, modules):
    def submit(uid):
        owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "train", "uid": uid, "controller": True}
        return bare_gpu_pod(cluster, "train", "gpu-1", meta={"ownerReferences": [owner]})

    outdated_nodes(cluster, 2)
    submit("first")
    fleet = {**EVICT, "pools": [{"name": "b", "selector": "team=b", "taints": [TAINT]}]}
    plan = saved(modules, **fleet)
    cluster.api.delete("pods", "train", "default")
    wait_until(lambda: not cluster.pods("gpu-1", "default"), "the first job to go")
    second = uids(submit("second"))
    assert codes(modules.converge(plan_in=[plan], **fleet)["plan"]) == {"gpu-1": "plan-stale"}
    assert (uids(cluster.pods("gpu-1", "default")), cluster.driver("gpu-2")) == (second, NEW_DRIVER)

    cluster.change_policy({"driver": {"env": [{"name": "A", "value": "1"}]}})
    cluster.api.patch("nodes", "gpu-2", {"metadata": {"labels": {"team": "b"}}})
    audit = cluster.sandbox.audit()
    assert codes(modules.converge(plan_in=[plan], **fleet)["plan"])["gpu-2"] == "plan-stale"
    assert audit.writes() == []


def test_a_job_that_the_plan_does_not_name_keeps_its_reservation_past_the_deadline(cluster, jobs, modules):
    outdated_nodes(cluster, 1)
    fleet = {**ROLL, "drain": {"busy": "reserve", "evict_after": "2020-01-01T00:00:00Z"}}
    plan = saved(modules, **fleet)
    late = uids(jobs.run("late", "gpu-1"))
    for _ in range(2):
        assert codes(modules.converge(plan_in=[plan], **fleet)["plan"]) == {"gpu-1": "reserved"}
    assert (uids(jobs.pods("late")), events(cluster, "gpu-1")) == (late, ["GpuFleetReserved"])


@pytest.mark.slow
def test_a_rollback_lets_no_other_values_in(cluster, modules, tmp_path):
    def with_file(**more):
        values = {**VALUES, "driver": {**VALUES["driver"], "version": DOES_NOT_COMPILE}, **more}
        (tmp_path / "values.yml").write_text(json.dumps(values))
        return {**ROLL, **chart(cluster), "rollback_driver": True, "src": [source(tmp_path / "values.yml")]}

    working_nodes(cluster, 1)
    plan = saved(modules, **with_file())
    modules.converge(plan_in=[plan], **with_file())
    assert (cluster.driver("gpu-1"), cluster.release_revisions()) == (OLD_DRIVER, 3)
    result = modules.converge(plan_in=[plan], **with_file(dcgmExporter={"enabled": False}))
    assert ("plan-stale" in finding_ids(result["plan"]), cluster.release_revisions()) == (True, 3)


@pytest.mark.slow
def test_a_no_execute_taint_follows_the_rollout_that_makes_each_driver_tolerate_it(cluster, modules):
    names = working_nodes(cluster, 2)
    fleet = {**ROLL, **chart(cluster), "taints": ["x=y:NoExecute"], "allow_eviction": True}
    cluster.add_node("cpu")
    predicted = modules.converge(check=True, plan_out="artifact", **fleet)["plan"]
    assert all("toleration-awaited" in all_codes(predicted, name) for name in names)
    audit = cluster.sandbox.audit()
    assert modules.converge(plan_in=[predicted["saved_plan"]], **fleet)["summary"]["ok"] == 2
    assert [cluster.taints(name) for name in names] == [["x=y:NoExecute"]] * 2
    assert len([write for write in audit.writes() if write.verb == "delete" and "driver" in write.name]) == 2


def test_nvidias_upgrade_controller_cannot_follow_a_plan(cluster, modules):
    working_nodes(cluster, 1, driver={**VALUES["driver"], "upgradePolicy": {"autoUpgrade": True}})
    fleet = {**EVICT, **chart(cluster), "operator_values": {"driver": {"version": NEW_DRIVER}}}
    plan = modules.converge(check=True, plan_out="artifact", **fleet)["plan"]
    assert (finding(plan, "auto-upgrade-on")["severity"], "saved_plan" in plan) == ("error", False)


@pytest.mark.slow
def test_a_plan_file_is_applied_again_after_a_kill(cluster, playbooks):
    names = working_nodes(cluster, 2)
    fleet = {
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}},
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_taints": [TAINT],
    }
    ticket = playbooks.converge({**fleet, "gpu_fleet_plan_out": "plan.json"}, "--check").output
    assert all(section in ticket for section in ("\nOrder\n  1  gpu-1  2 GPUs", "at most 1 node with 2 GPUs", "Basis:"))
    fleet["gpu_fleet_plan_in"] = str(playbooks.folder / "plan.json")
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    with playbooks.started(fleet):
        await_phase(cluster, "gpu-1", "verifying")
    cluster.set_faults("gpu-1")
    expire_leases(cluster)
    assert "Converged. 2 nodes" in playbooks.converge(fleet).output
    assert (drivers(cluster, names), cluster.release_revisions(), leftovers(cluster)) == ([NEW_DRIVER] * 2, 2, [])

    wrong = {**fleet, "gpu_fleet_plan_out": "plan.json", "gpu_fleet_max_parallel": "x"}
    assert "No plan is saved" in playbooks.converge(wrong, "--check", fails=True).output
    assert json.loads((playbooks.folder / "plan.json").read_text())["clusters"] == {"localhost": {}}

    refused = playbooks.run("gpuops.fleet.drain", {**fleet, "gpu_fleet_nodes": "gpu-1"}, fails=True)
    assert (refused.output.count("works without a saved plan"), cluster.cordoned()) == (1, set())
