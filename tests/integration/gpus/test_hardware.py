"""Faulty GPUs on the sandbox: the verdict, quarantine, repair, reboots and acceptance tests."""

import pytest

from tests.integration.playbooks.test_maintenance import PATCH, maintain
from tests.integration.runners import all_codes, code, codes, finding, finding_ids, reason
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    account,
    bare_pod,
    drivers,
    dying_after,
    expire_leases,
    leftovers,
    on,
    outdated_nodes,
    pod_names,
    record,
    refused,
    uids,
    working_nodes,
)
from tests.sandbox import stacks
from tests.sandbox.cluster import OLD_DRIVER, WITH_DRA
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

INFO, ROLLOUT, DRAIN, REBOOT = "gpu_fleet_info", "gpu_node_rollout", "gpu_node_drain", "gpu_node_reboot"
GPU, BY_POD = "nvidia.com/gpu", {"reboot_method": "pod"}
slow = pytest.mark.slow


def verdicts(result):
    return {node["name"]: (node["hardware"], node["health"]) for node in result["gpu_nodes"]}


def our_pods(cluster):
    return [pod for pod in cluster.api.list("pods") if pod["metadata"]["namespace"].startswith("gpuops-fleet")]


def return_tested(modules, name, test, run="succeed", **options):
    modules.succeed(DRAIN, nodes=[name], state="cordoned")
    return getattr(modules, run)(DRAIN, nodes=[name], state="uncordoned", acceptance_test=test, **options)


def test_a_faulty_node_is_reported_then_quarantined_and_once_idle_rebooted_tested_and_returned(cluster, modules):
    working_nodes(cluster, 2)
    job = cluster.run_workload("job", on("gpu-1"))
    cluster.run_workload("web", {}, replicas=2, limits={"cpu": 1})
    cluster.break_gpu("gpu-1", xid=79, gpu=1, condition="nvsentinel")
    info = modules.succeed(INFO)
    assert [node["hardware"] for node in info["gpu_nodes"]] == ["faulty", "healthy"]
    assert all(text in info["findings"][0]["message"] for text in ("SysLogsXIDError", "1 of 2", "Xid 79"))

    options, audit = {"on_gpu_fault": "repair", "acceptance_test": "dcgm", **BY_POD}, cluster.sandbox.audit()
    assert not modules.succeed(ROLLOUT)["changed"]
    assert all_codes(modules.succeed(ROLLOUT, check=True, **options), "gpu-1") == ["quarantined", "busy"]
    assert audit.writes() == []

    assert all_codes(modules.succeed(ROLLOUT, **options), "gpu-1") == ["quarantined", "busy"]
    assert (sorted(cluster.cordoned()), uids(cluster.workload_pods("job"))) == (["gpu-1"], uids(job))
    quoting = {found["id"]: "Xid 79" in found["message"] for found in modules.succeed(INFO)["findings"]}
    assert quoting == {"gpu-fault": True, "node-quarantined": False}

    cluster.api.delete("deployments", "job", "default")
    wait_until(lambda: "job" not in pod_names(cluster, "gpu-1"), "the job to end")
    result = modules.succeed(ROLLOUT, **options)
    assert (code(result, "gpu-1"), result["findings"]) == ("gpu-repaired", [])
    assert "test-passed" in all_codes(result, "gpu-1")
    [test] = cluster.test_runs()
    assert (cluster.reboots("gpu-1"), cluster.resets("gpu-1"), test.limits, test.cordoned) == (1, 0, {GPU: 2}, True)
    assert (sorted(cluster.cordoned()), leftovers(cluster), pod_names(cluster, "gpu-1")) == ([], [], set())
    wait_until(lambda: not our_pods(cluster), "our pods to go")


@slow
def test_the_verdict_of_each_kind_of_evidence(cluster, modules):
    for name in ("application", "condition", "metric", "short", "sound", "unreachable"):
        cluster.add_node(name, "L4", gpus=4)
    cluster.install_operator()
    cluster.raise_xid("application", 94)
    cluster.break_gpu("condition", xid=109, cured_by="reset", condition="eks")
    cluster.set_metric("metric", "ROW_REMAP_FAILURE", 1, gpu=2)
    cluster.lose_gpu("short")
    cluster.set_faults("unreachable", Fault.EXPORTER_UNREACHABLE)
    audit, expected = cluster.sandbox.audit(), dict.fromkeys(("metric", "sound", "unreachable"), ("healthy", "healthy"))
    expected |= {
        "application": ("suspect", "gpu-unhealthy"),
        "condition": ("faulty", "gpu-fault"),
        "short": ("suspect", "gpu-suspect"),
    }
    login = account(cluster, modules, "read")
    assert verdicts(modules.succeed(INFO, **login)) == expected
    assert len([request for request in audit.requests() if "proxy" in request.uri]) == 3
    deep = modules.succeed(INFO, **login, deep_health=True, gpus=4)
    assert verdicts(deep) == expected | {
        "metric": ("faulty", "gpu-fault"),
        "short": ("faulty", "gpu-missing"),
        "unreachable": ("unknown", "healthy"),
    }
    assert any("GPU 2" in each["message"] for each in deep["findings"] if each["subject"] == "metric")


@slow
def test_no_headline_is_converged_over_a_fault_and_uncordon_refuses_the_node(cluster, modules, playbooks):
    working_nodes(cluster, 2)
    cluster.break_gpu("gpu-1", xid=109, condition="aks")
    assert "Some GPUs are faulty" in playbooks.run("gpuops.fleet.driver_recovery", {"unrelated": 1}).output
    playbooks.converge({"gpu_fleet_fail_on_drift": True}, "--check", fails=True)
    assert "quarantined" in playbooks.converge({"gpu_fleet_on_gpu_fault": "quarantine"}).output
    result = modules.fail(DRAIN, nodes=["gpu-1"], state="uncordoned", node_timeout="2s")
    assert (codes(result), "gpu-fault" in finding_ids(result)) == ({"gpu-1": "not-verified"}, True)

    cluster.break_gpu("gpu-2", xid=79)
    play = playbooks.converge({"gpu_fleet_on_gpu_fault": "quarantine"}, fails=True)
    assert ("[too-many-faults]" in play.output, sorted(cluster.cordoned())) == (True, ["gpu-1"])


@slow
def test_a_reset_restores_the_layout_and_a_fault_that_returns_gets_a_reboot_and_then_a_person(cluster, modules):
    working_nodes(cluster, 1, "H100")
    modules.succeed("mig_config_apply", config="all-1g.10gb")
    slices, options = cluster.resources("gpu-1"), {"on_gpu_fault": "repair", **BY_POD}
    cluster.break_gpu("gpu-1", xid=119, cured_by="reset")
    assert "gpuops-fleet-reboots" in modules.fail(ROLLOUT, **options, **account(cluster, modules, "exec"))["msg"]
    options |= account(cluster, modules, "reboot")
    for remedies in ((1, 0), (1, 1)):
        assert codes(modules.succeed(ROLLOUT, **options, acceptance_test="cuda")) == {"gpu-1": "gpu-repaired"}
        assert ((cluster.resets("gpu-1"), cluster.reboots("gpu-1")), cluster.resources("gpu-1")) == (remedies, slices)
        cluster.break_gpu("gpu-1", xid=119, cured_by="reset")
    assert (codes(modules.succeed(ROLLOUT, **options)), sorted(cluster.cordoned())) == (
        {"gpu-1": "fault-recurring"},
        ["gpu-1"],
    )
    assert [run.limits for run in cluster.test_runs()] == [slices] * 2


@slow
def test_a_missing_gpu_that_a_reboot_does_not_bring_back_keeps_its_node_out(cluster, modules):
    working_nodes(cluster, 1)
    cluster.lose_gpu("gpu-1", returns_after_reboot=False)
    options = {"on_gpu_fault": "repair", "gpus": 2, "node_timeout": "10s"}
    assert codes(modules.succeed(ROLLOUT, **options)) == {"gpu-1": "repair-unavailable"}
    assert "gpu-missing" in finding_ids(modules.fail(ROLLOUT, **options, **BY_POD))
    assert codes(modules.fail(ROLLOUT, **options, **BY_POD)) == {"gpu-1": "failed-earlier"}
    assert (cluster.reboots("gpu-1"), sorted(cluster.cordoned())) == (1, ["gpu-1"])


@slow
def test_a_killed_reboot_goes_on_and_reboots_no_node_twice(cluster, modules, playbooks):
    names = working_nodes(cluster, 2)
    assert "reboot_method" in refused(cluster, modules, REBOOT, nodes=names)["msg"]
    assert "selector" in refused(cluster, modules, REBOOT, **BY_POD)["msg"]
    modules.fail(REBOOT, nodes=names, **BY_POD, wrap_client=dying_after(sending="chroot"))
    wait_until(lambda: cluster.reboots("gpu-1"), "the dead run's reboot")
    expire_leases(cluster)
    playbooks.run("gpuops.fleet.reboot", {"gpu_fleet_nodes": names, "gpu_fleet_reboot_method": "pod"})
    assert ([cluster.reboots(name) for name in names], sorted(cluster.cordoned()), our_pods(cluster)) == (
        [1, 1],
        [],
        [],
    )

    once = {"nodes": ["gpu-1"], "reason": "a kernel", **BY_POD}
    assert codes(modules.succeed(REBOOT, **once)) == {"gpu-1": "rebooted"}
    audit, again = cluster.sandbox.audit(), modules.succeed(REBOOT, **once)
    assert (finding_ids(again), audit.writes(), cluster.reboots("gpu-1")) == ({"already-rebooted"}, [], 2)


@slow
def test_a_reboot_needs_every_pod_gone_and_quotes_a_host_that_cannot_reboot(cluster, modules):
    working_nodes(cluster, 1)
    bare_pod(cluster, "shell", "gpu-1")
    assert codes(modules.fail(REBOOT, nodes=["gpu-1"], **BY_POD)) == {"gpu-1": "drain-blocked"}
    cluster.set_faults("gpu-1", Fault.NO_REBOOT_PROGRAM)
    result = modules.fail(REBOOT, nodes=["gpu-1"], **BY_POD, drain={"force": True})
    assert (codes(result), "127" in reason(result, "gpu-1")) == ({"gpu-1": "action-failed"}, True)
    assert codes(modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned")) == {"gpu-1": "released"}
    assert (cluster.reboots("gpu-1"), our_pods(cluster)) == (0, [])


@slow
def test_a_driver_that_fails_its_test_stops_and_is_rolled_back(cluster, modules, playbooks):
    names = working_nodes(cluster, 2)
    cluster.fail_tests_on_driver(NEW_DRIVER)
    fleet = {
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}},
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_rollback_driver": True,
        "gpu_fleet_acceptance_test": "cuda",
    }
    assert "[driver-rejected]" in playbooks.converge(fleet, fails=True).output
    assert [(run.node, run.driver) for run in cluster.test_runs()] == [("gpu-1", NEW_DRIVER), ("gpu-1", OLD_DRIVER)]
    assert (drivers(cluster, names), sorted(cluster.cordoned())) == ([OLD_DRIVER] * 2, [])


@slow
def test_a_dead_runs_test_pod_is_replaced_and_a_failed_test_is_recorded(cluster, modules):
    outdated_nodes(cluster, 1)
    cluster.set_faults("gpu-1", Fault.TEST_HANGS)
    options = {**ROLL, "acceptance_test": {"image": "example.com/gpu-test:1", "command": "burn --for '1 m'"}}
    modules.fail(ROLLOUT, **options, wrap_client=dying_after(sending="gpu-test"))
    [left] = our_pods(cluster)
    assert left["spec"]["containers"][0]["command"] == ["burn", "--for", "1 m"]
    expire_leases(cluster)
    options["acceptance_test"]["timeout"] = 1
    result = modules.fail(ROLLOUT, **options)
    assert (codes(result), "DeadlineExceeded" in reason(result, "gpu-1")) == ({"gpu-1": "test-failed"}, True)
    assert (record(cluster, "gpu-1")["failed_test"], our_pods(cluster)) == (True, [])


@slow
def test_a_test_pod_that_cannot_be_scheduled_fails_the_test_and_is_removed(cluster, modules, monkeypatch):
    working_nodes(cluster, 1)
    no_tests = {"labelSelector": {}, "namespaces": ["gpuops-fleet-tests"], "topologyKey": "kubernetes.io/hostname"}
    repelling = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [no_tests]}}
    bare_pod(cluster, "loner", "gpu-1", affinity=repelling)
    modules.succeed(DRAIN, nodes=["gpu-1"], state="cordoned")
    running = modules.start(DRAIN, nodes=["gpu-1"], state="uncordoned", acceptance_test="cuda")

    def is_unschedulable():
        conditions = (each for pod in our_pods(cluster) for each in pod["status"].get("conditions", ()))
        return any(each.get("reason") == "Unschedulable" for each in conditions)

    wait_until(is_unschedulable, "the scheduler to refuse the test's pod")
    monkeypatch.setattr("plugins.module_utils._rollout.visiting.advance_test.START_ALLOWANCE", 0)
    result = running.result()
    assert (result["failed"], codes(result)) == (True, {"gpu-1": "test-failed"})
    assert "was not scheduled" in reason(result, "gpu-1")
    assert (sorted(cluster.cordoned()), cluster.test_runs(), our_pods(cluster)) == (["gpu-1"], [], [])


@slow
def test_maintenance_and_uncordon_run_the_test_and_skipped_tests_do_not_pass(cluster, modules, playbooks):
    names = working_nodes(cluster, 1)
    cluster.break_gpu("gpu-1", xid=None, gpu=1)
    assert "on GPU 1" in maintain(playbooks, names, PATCH, fails=True, gpu_fleet_acceptance_test="dcgm").output
    cluster.mend_gpus("gpu-1")
    cluster.set_faults("gpu-1", Fault.DCGM_SKIPS)
    login = account(cluster, modules, "rollouts")
    result = return_tested(modules, "gpu-1", "dcgm", "fail", **login)
    assert (codes(result), "skipped" in reason(result, "gpu-1")) == ({"gpu-1": "test-failed"}, True)
    assert "test-passed" in all_codes(return_tested(modules, "gpu-1", "cuda", **login), "gpu-1")
    assert (sorted(cluster.cordoned()), our_pods(cluster), leftovers(cluster)) == ([], [], [])


@slow
def test_under_dra_the_test_claims_every_gpu_and_a_tainted_device_is_rebooted(cluster, modules):
    cluster.add_node("gpu-1", "L4")
    cluster.install_operator(WITH_DRA)
    cluster.break_gpu("gpu-1", xid=119, cured_by="reset")
    result = modules.succeed(ROLLOUT, on_gpu_fault="repair", acceptance_test="cuda", **BY_POD)
    assert (codes(result), cluster.reboots("gpu-1")) == ({"gpu-1": "gpu-repaired"}, 1)
    assert [sorted(run.claimed) for run in cluster.test_runs()] == [["gpu-0", "gpu-1"]]
    wait_until(lambda: not cluster.api.list("resourceclaims", "gpuops-fleet-tests"), "the claim to go with its pod")


@slow
def test_a_node_for_virtual_machines_returns_untested_with_a_warning(cluster, modules):
    cluster.add_node("vms", "L4", labels=stacks.PASSTHROUGH)
    stacks.install_for_virtual_machines(cluster)
    assert finding_ids(return_tested(modules, "vms", "cuda")) == {"acceptance-test-skipped"}
    assert (sorted(cluster.cordoned()), cluster.test_runs()) == ([], [])


@slow
def test_a_fault_is_quarantined_before_new_values_restart_the_plugin_and_uncordon_still_knows_it(
    cluster, modules, playbooks
):
    working_nodes(cluster, 2)
    cluster.break_gpu("gpu-1", xid=79)
    values = {"devicePlugin": {"env": [{"name": "A", "value": "b"}]}}
    played = playbooks.converge({"gpu_fleet_on_gpu_fault": "quarantine", "gpu_fleet_operator_values": values})
    assert ("quarantined" in played.output, "Converged" in played.output) == (True, False)
    assert sorted(cluster.cordoned()) == ["gpu-1"]
    wait_until(lambda: cluster.resources("gpu-1") == {GPU: 2} and cluster.is_working("gpu-1"), "the signs to vanish")
    assert "Xid 79" in finding(modules.succeed(INFO), "node-quarantined")["message"]
    for check in (True, False):
        assert "verify: false" in reason(modules.fail(DRAIN, check=check, nodes=["gpu-1"], state="uncordoned"), "gpu-1")

    for check in (True, False):
        rebooted = modules.succeed(REBOOT, check=check, nodes=["gpu-1"], **BY_POD)
        assert (code(rebooted, "gpu-1"), finding(rebooted, "still-cordoned")["subject"]) == ("rebooted", "gpu-1")
        assert "stays cordoned" in reason(rebooted, "gpu-1")
    assert code(modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned"), "gpu-1") == "released"


@slow
@pytest.mark.parametrize(("cured_by", "expected"), [("reset", "gpu-repaired"), ("reboot", "busy")])
def test_a_repair_evicts_no_job_that_has_no_gpu(cluster, modules, monkeypatch, cured_by, expected):
    if cured_by == "reboot":  # the signs outlast the reset, however long the repair waits for them to clear
        monkeypatch.setattr("plugins.module_utils._operations.hardware.repair.CLEARS_WITHIN", 2)
    working_nodes(cluster, 1)
    owner = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "name": "train", "uid": "1", "controller": True}
    bare_pod(cluster, "launcher", "gpu-1", meta={"ownerReferences": [owner]})
    cluster.break_gpu("gpu-1", xid=119, cured_by=cured_by)
    result = modules.succeed(ROLLOUT, on_gpu_fault="repair", acceptance_test="cuda", **BY_POD)
    assert (code(result, "gpu-1"), pod_names(cluster, "gpu-1")) == (expected, {"launcher"})
    assert (cluster.resets("gpu-1"), cluster.reboots("gpu-1")) == (1, 0)
    assert ("outlasted a reset" in reason(result, "gpu-1")) == (cured_by == "reboot")


@slow
def test_check_mode_names_the_test_of_a_return_and_the_job_that_prevents_it(cluster, modules):
    working_nodes(cluster, 2)
    cluster.run_workload("job", on("gpu-1"))
    modules.succeed(DRAIN, nodes=["gpu-1", "gpu-2"], state="cordoned")
    for check in (True, False):
        result = modules.fail(DRAIN, check=check, nodes=["gpu-1", "gpu-2"], state="uncordoned", acceptance_test="cuda")
        assert (code(result, "gpu-1"), all_codes(result, "gpu-2")) == ("not-verified", ["released", "test-passed"])
