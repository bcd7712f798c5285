"""Plan, approve, apply: a run with a saved plan does nothing beyond it."""

import json

import pytest

from tests.integration.runners import codes, finding, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    await_phase,
    drivers,
    expire_leases,
    leftovers,
    on,
    outdated_nodes,
    uids,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault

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
    assert [batch["nodes"] for batch in result["batches"]][0] == ["gpu-2"]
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

    cluster.install_operator({**VALUES, "mig": {"strategy": "mixed"}})
    audit = cluster.sandbox.audit()
    refused = modules.converge(plan_in=[plan], **fleet)
    assert (refused["failed"], finding(refused["plan"], "plan-stale")["severity"]) == (True, "error")
    assert audit.writes() == []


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

    refused = playbooks.run("gpuops.fleet.drain", {**fleet, "gpu_fleet_nodes": "gpu-1"}, fails=True)
    assert (refused.output.count("works without a saved plan"), cluster.cordoned()) == (1, set())
