"""Findings about unfinished work, which need a cluster but no rollout."""

import json

from tests.integration.runners import finding
from tests.integration.scenes import RECORD, account, working_nodes
from tests.sandbox.cluster import NAMESPACE
from tests.sandbox.hardware import Fault
from tests.sandbox.simulator.operands import DRIVER
from tests.sandbox.waiting import wait_until

LEFT_BEHIND = {"format": 1, "work": "driver", "goal": "g", "run": "r", "applied": True, "cause": "c"}
LEFT_BEHIND |= {"since": "2020-01-01T00:00:00Z", "was_cordoned": False}


def subjects(result, id):
    return [found["subject"] for found in result["findings"] if found["id"] == id]


def test_the_diagnosis_tells_a_failed_rollout_from_one_whose_run_died(cluster, modules):
    for phase in ("failed", "verifying"):
        cluster.add_node(phase, labels={"nvidia.com/gpu.present": "true"})
        annotations = {RECORD: json.dumps({**LEFT_BEHIND, "phase": phase})}
        cluster.api.patch("nodes", phase, {"metadata": {"annotations": annotations}})
    result = modules.succeed("gpu_fleet_info")
    assert (subjects(result, "rollout-failed"), subjects(result, "rollout-interrupted")) == (["failed"], ["verifying"])


def test_returning_a_node_that_someone_returned_early_is_a_warning(cluster, modules):
    for name in ("early", "still-held"):
        cluster.add_node(name)
    task = {"nodes": ["early", "still-held"], "reason": "firmware"}
    modules.succeed("gpu_node_drain", **task, state="cordoned")
    modules.succeed("gpu_node_drain", nodes=["early"], state="uncordoned")
    result = modules.succeed("gpu_node_drain", **task, state="uncordoned", keep_other_holds=True)
    assert (subjects(result, "hold-not-found"), cluster.cordoned()) == (["early"], set())


def test_an_account_that_may_not_write_events_still_does_its_work(cluster, modules):
    cluster.add_node("plain")
    login = account(cluster, modules, "rollouts")
    role = cluster.api.get("roles", "gpuops-fleet-rollouts", "default")
    others = [rule for rule in role["rules"] if "events" not in rule["resources"]]
    cluster.api.patch("roles", "gpuops-fleet-rollouts", {"rules": others}, "default")
    asked = {"namespace": "default", "resource": "events", "verb": "create"}
    review = {"spec": {"user": "system:serviceaccount:gpuops-fleet:gpuops-fleet-rollouts", "resourceAttributes": asked}}
    wait_until(lambda: not cluster.api.create("subjectaccessreviews", review)["status"]["allowed"], "the new role")
    result = modules.succeed("gpu_node_drain", nodes=["plain"], **login)
    assert (finding(result, "events-not-recorded")["severity"], cluster.cordoned()) == ("warning", {"plain"})


def test_a_driver_that_is_still_building_when_the_plan_stops_waiting_is_a_warning(cluster, modules):
    working_nodes(cluster, 1)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    cluster.reboot("gpu-1")
    wait_until(lambda: modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "driver-installing", "the build")
    found = finding(modules.succeed("gpu_fleet_plan", done=["operator"], settle_timeout=1), "not-settled")
    assert (found["severity"], "gpu-1" in found["message"]) == ("warning", True)


def test_a_recovery_that_changes_the_values_says_what_to_keep(cluster, modules):
    working_nodes(cluster, 1)
    cluster.limit_memory("128Mi")
    cluster.reboot("gpu-1")
    cluster.api.delete("pods", cluster.operand("gpu-1", DRIVER.app)["metadata"]["name"], NAMESPACE)
    wait_until(lambda: modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "driver-oom", "the build to fail")
    plan = modules.succeed("gpu_fleet_plan", steps=["driver_recovery"])
    assert finding(plan, "driver-cured")["fix_values"]["driver"]["resources"]["limits"] == {"memory": "4Gi"}
