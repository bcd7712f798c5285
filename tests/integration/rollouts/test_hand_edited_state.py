"""State that was edited by hand: each module says what is wrong and leaves it alone, and the remedy works."""

import json
import re
import shlex

import pytest

from tests.integration.runners import code, finding, statuses
from tests.integration.scenes import RECORD, working_nodes
from tests.sandbox.cluster import NAMESPACE

OWN = "gpuops-fleet"
TAINT = "nvidia.com/gpu=true:NoSchedule"
VERIFYING = {"format": 1, "phase": "verifying", "work": "driver", "goal": "g", "run": "r", "applied": True, "cause": ""}
VERIFYING |= {"since": "2020-01-01T00:00:00Z", "was_cordoned": False}
REJECTED = {"version": "580.126.20", "node": "gpu-1", "since": "yesterday", "cause": "c"}
CALLS = {
    "driver": ("gpu_driver_rollout", {}),
    "mig": ("mig_config_apply", {"config": "all-disabled"}),
    "taint": ("gpu_node_taint", {"prune": True, "taints": []}),
    "plan": ("gpu_fleet_plan", {"mig_config": "all-disabled", "prune": True, "taints": []}),
    "breaker": ("stuck_pod_breaker", {}),
    "drain": ("gpu_node_drain", {"nodes": ["gpu-1"], "check": True}),
    "uncordon": ("gpu_node_drain", {"nodes": ["gpu-1"], "state": "uncordoned", "verify": False}),
}


def annotation(key, **content):
    body = {"metadata": {"annotations": {key: json.dumps({"format": 1, **content})}}}
    return lambda api: api.patch("nodes", "gpu-1", body)


def ledger(key, **content):
    body = {"data": {key: json.dumps({"format": 1, **content})}}
    return lambda api: api.patch("configmaps", "failures", body, OWN)


def lease_of_the_year_zero(api):
    api.create("leases", {"metadata": {"name": "run-1"}, "spec": {"renewTime": "0000-06-01T00:00:00.000000Z"}}, OWN)


WORK = "driver mig plan drain uncordon"
SHARED = f"{WORK} breaker"
# The edit, the object that it breaks, the field, and the calls that depend on the document.
EDITS = [
    (
        annotation(RECORD, **VERIFYING | {"was_cordoned": "false"}),
        "gpu-1",
        "was_cordoned",
        WORK,
    ),
    (annotation("gpuops.fleet/taints", taints=None), "gpu-1", "taints", "taint plan"),
    (annotation("gpuops.fleet/mig", config="all-disabled", gpus=5), "gpu-1", "gpus", "mig plan"),
    (ledger("failures.json", failures=None), f"ConfigMap {OWN}/failures", "failures", SHARED),
    (ledger("rejected.json", rejected=[REJECTED]), f"ConfigMap {OWN}/failures", "rejected[0].since", SHARED),
    (lease_of_the_year_zero, f"Lease {OWN}/run-1", "spec.renewTime", SHARED),
]


@pytest.fixture
def fleet(cluster):
    working_nodes(cluster, 1, "H100")
    cluster.api.create("namespaces", {"metadata": {"name": OWN}})
    cluster.api.create("configmaps", {"metadata": {"name": "failures"}}, OWN)


def test_each_module_that_depends_on_it_names_the_field_and_the_diagnosis_gives_a_command(cluster, modules, fleet):
    for edit, subject, field, dependent in EDITS:
        edit(cluster.api)
        audit, problem = cluster.sandbox.audit(), f"was edited by hand: {field} must be"
        results = {call: modules.run(module, **arguments) for call, (module, arguments) in CALLS.items()}
        assert {call for call, result in results.items() if problem in str(result)} == set(dependent.split()), field
        assert audit.writes() == []

        diagnosis = modules.succeed("gpu_fleet_info", detailed=True)
        found = finding(diagnosis, "state-unreadable")
        assert (found["subject"], found["severity"], problem in found["message"]) == (subject, "error", True)
        assert diagnosis["gpu_nodes"][0]["health"] == "healthy"
        removal = re.findall("`(.*?)`", found["remedy"])[-1]
        assert cluster.sandbox.run(*shlex.split(removal)).returncode == 0
        assert modules.succeed("gpu_fleet_info")["findings"] == []


def test_the_brake_works_and_the_diagnosis_lists_everything_with_all_of_it_broken(cluster, modules, playbooks, fleet):
    for edit, *_ in EDITS:
        edit(cluster.api)
    result = modules.succeed("gpu_node_drain", nodes=["gpu-1"], state="cordoned", reason="smoke")
    assert (cluster.cordoned(), code(result, "gpu-1")) == ({"gpu-1"}, "state-unreadable")
    assert {found["subject"] for found in result["findings"]} == {subject for _, subject, *_ in EDITS}
    output = playbooks.run("gpuops.fleet.diagnose", {"unrelated": 1}).output
    assert "Needs attention" in output
    assert [field for _, _, field, _ in EDITS if f"{field} must be" not in output] == []


def test_a_node_with_a_broken_note_of_its_taints_holds_up_no_other(cluster, modules):
    for name in ("gpu-1", "gpu-2"):
        cluster.add_node(name)
    annotation("gpuops.fleet/taints", taints=[{"key": "a"}])(cluster.api)
    result = modules.fail("gpu_node_taint", nodes=["gpu-1", "gpu-2"], taints=[TAINT])
    assert statuses(result) == {"gpu-1": "blocked", "gpu-2": "changed"}
    assert code(result, "gpu-1") == "state-unreadable"
    assert (cluster.taints("gpu-1"), cluster.taints("gpu-2")) == ([], [TAINT])


def test_broken_pointers_in_the_mig_configs_stop_every_layout(cluster, modules):
    cluster.use_mig_file({})
    working_nodes(cluster, 1, "H100", migManager={"config": {"name": "mine"}})
    cluster.api.patch("configmaps", "mine", {"data": {"gpuops-fleet.json": '{"format":1,"current":5}'}}, NAMESPACE)
    for result in (modules.fail("mig_config_apply", config="all-disabled"), modules.succeed("gpu_fleet_info")):
        assert "current must be an object, not 5" in str(result["findings"])
        assert f"kubectl edit configmap mine -n {NAMESPACE}" in str(result["findings"])
