"""A new driver version: rolled back if it is bad, and followed where the operator's own controller drives."""

import json

import pytest

from tests.integration.runners import all_codes, code, codes, finding, reason
from tests.integration.scenes import NEW_DRIVER, ROLL, bare_gpu_pod, drivers, leftovers, on, uids, working_nodes
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import CHART
from tests.sandbox.simulator.driver import DOES_NOT_COMPILE
from tests.sandbox.simulator.upgrade_controller import STATE
from tests.sandbox.waiting import wait_until

DRIVER, POD = "gpu_driver_rollout", "nvidia-driver-daemonset"


def automatic_nodes(cluster, count):
    names = working_nodes(cluster, count, driver={"version": OLD_DRIVER})
    for name in names:
        await_state(cluster, name, "upgrade-done")
    return names


def await_state(cluster, name, state):
    wait_until(lambda: cluster.labels(name).get(STATE) == state, f"{name} to be in {state}")


@pytest.mark.parametrize("automatic", [False, True], ids=["we drive", "the operator drives"])
@pytest.mark.slow
def test_a_bad_version_costs_one_node_which_a_rollback_restores_and_it_stays_rejected(
    cluster, playbooks, modules, automatic
):
    names = automatic_nodes(cluster, 2) if automatic else working_nodes(cluster, 2)
    before, healthy = cluster.release_values(), cluster.operand("gpu-2", POD)
    bad = {"driver": {"version": DOES_NOT_COMPILE, "env": [{"name": "NEW", "value": "x"}]}}
    fleet = {
        "gpu_fleet_operator_values": bad,
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_rollback_driver": True,
    }
    with OutageWatch(cluster.api) as outages:
        output = playbooks.play(fleet, roles=["gpuops.fleet.driver_rollout"], fails=True).output
    assert f"[driver-rejected] driver.version: {DOES_NOT_COMPILE} failed on gpu-1" in output
    # The operator's controller takes the next node once the validator is Ready, which may be before the GPUs are back.
    out = outages.most_cordoned if automatic else outages.most_out
    assert (len(out), uids([cluster.operand("gpu-2", POD)])) == (1, uids([healthy]))
    assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([OLD_DRIVER] * 2, set(), [])
    assert cluster.release_values() == before

    tonight = modules.fail("gpu_fleet_plan", overrides=bad, **ROLL, taints=["nvidia.com/gpu:NoSchedule"])
    assert (finding(tonight, "driver-rejected")["severity"], tonight["steps"]) == ("error", ["taints"])
    assert modules.succeed("gpu_fleet_plan", overrides=bad, **ROLL, retry_failed=True)["next_step"] == "operator"


@pytest.mark.slow
def test_a_rollback_is_only_from_a_new_version_and_only_to_one_that_works(cluster, modules):
    def upgrade(driver):
        cluster.helm("upgrade", "gpu-operator", CHART, "--reuse-values", "--set-json", f"driver={json.dumps(driver)}")
        modules.succeed("gpu_fleet_plan", steps=["operator"], done=["operator"])
        modules.run(DRIVER, **ROLL)
        return modules.run("gpu_operator_values", rollback_driver=True, **ROLL)["release_values"]["driver"]["version"]

    for name, kernel in (("gpu-1", "6.8"), ("gpu-2", "6.14")):
        cluster.add_node(name, "L4", kernel=kernel)
    cluster.install_operator()
    assert [upgrade({"version": bad}) for bad in (DOES_NOT_COMPILE, "999.0.1")] == [OLD_DRIVER] * 2
    assert upgrade({"version": NEW_DRIVER}) == NEW_DRIVER
    cluster.set_faults("gpu-2", Fault.NO_KERNEL_HEADERS)
    assert (upgrade({"env": [{"name": "A", "value": "b"}]}), cluster.cordoned()) == (NEW_DRIVER, {"gpu-2"})


def test_an_upgrade_is_followed_to_its_end_with_no_write_of_ours(cluster, modules):
    names = automatic_nodes(cluster, 3)
    cluster.api.patch("nodes", "gpu-3", {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}})
    cluster.set_faults("gpu-2", Fault.SLOW_DRIVER_BUILD)
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    audit, lines = cluster.sandbox.audit(), []
    run = modules.start(DRIVER, progress=lines.append)
    wait_until(lambda: any(line.startswith("gpu-2: the operator has it in pod-restart") for line in lines), "progress")
    status = {"status": {"state": "ready"}}  # as the real policy says between two nodes
    cluster.api.patch("clusterpolicies", "cluster-policy/status", status)
    assert not run.done()
    cluster.set_faults("gpu-2")
    assert [code(run.result(), name) for name in ("gpu-2", "gpu-3")] == ["upgraded-by-operator", "left-to-operator"]
    assert (drivers(cluster, names), cluster.cordoned(), audit.writes()) == (
        [NEW_DRIVER, NEW_DRIVER, OLD_DRIVER],
        set(),
        [],
    )


@pytest.mark.slow
def test_a_cordon_that_uses_up_the_controllers_budget_is_named(cluster, modules):
    automatic_nodes(cluster, 2)
    cluster.cordon("gpu-2")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    result = modules.fail(DRIVER)
    assert (code(result, "gpu-1"), cluster.driver("gpu-2"), cluster.cordoned()) == (
        "upgrade-stuck",
        NEW_DRIVER,
        {"gpu-2"},
    )
    assert "gpu-2 (cordoned)" in finding(modules.succeed("gpu_fleet_info"), "upgrade-blocked")["message"]


@pytest.mark.slow
def test_a_failed_node_is_handed_back_once_its_cause_is_gone(cluster, modules):
    names = automatic_nodes(cluster, 2)
    bare_gpu_pod(cluster, "bare", "gpu-1")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    await_state(cluster, "gpu-1", "upgrade-failed")
    audit = cluster.sandbox.audit()
    result = modules.fail(DRIVER, **ROLL)
    assert code(result, "gpu-1") == "drain-blocked"
    assert all(name in reason(result, "gpu-1") for name in ("default/bare", "gpuPodDeletion.force"))
    assert ("gpu-1 (upgrade-failed)" in finding(result, "upgrade-blocked")["message"], audit.writes()) == (True, [])
    cluster.api.delete("pods", "bare", "default", gracePeriodSeconds=0)
    assert "upgrade-restarted" in all_codes(modules.succeed(DRIVER, **ROLL), "gpu-1")
    assert (drivers(cluster, names), cluster.cordoned(), len(audit.writes())) == ([NEW_DRIVER] * 2, set(), 1)


@pytest.mark.slow
def test_a_bad_pod_that_is_left_after_a_rollback_is_replaced(cluster, modules):
    automatic_nodes(cluster, 1)
    cluster.world.delays.crash_backoff = cluster.world.delays.driver_build = 0
    cluster.change_policy({"driver": {"version": DOES_NOT_COMPILE}})
    await_state(cluster, "gpu-1", "upgrade-failed")
    assert "driver-build-failed" in finding(modules.succeed("gpu_fleet_info"), "upgrade-failed")["message"]
    cluster.change_policy({"driver": {"version": OLD_DRIVER}})
    modules.succeed(DRIVER)
    assert (cluster.driver("gpu-1"), cluster.cordoned()) == (OLD_DRIVER, set())


def test_a_driver_pod_that_was_restarted_under_jobs_is_handed_to_the_controller_with_consent(cluster, modules):
    automatic_nodes(cluster, 1)
    job = cluster.run_workload("job", on("gpu-1"))
    cluster.world.machines["gpu-1"].driver_digest = "of another build"
    cluster.world.host("gpu-1").delete_pods(POD)
    wait_until(lambda: modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "driver-in-use", "the crash")
    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER)) == {"gpu-1": "busy"}
    assert (audit.writes(), uids(cluster.workload_pods("job"))) == ([], uids(job))
    modules.succeed(DRIVER, drain={"busy": "evict"})
    assert (cluster.is_working("gpu-1"), cluster.cordoned()) == (True, set())


def test_a_deadlock_on_the_controllers_node_is_broken(cluster, modules):
    automatic_nodes(cluster, 1)
    cluster.cordon("gpu-1")
    cluster.deadlock("gpu-1")
    assert codes(modules.succeed(DRIVER, max_deletions=0)) == {"gpu-1": "max-deletions"}
    assert "pods-force-deleted" in all_codes(modules.succeed(DRIVER), "gpu-1")
    assert (cluster.is_working("gpu-1"), cluster.cordoned()) == (True, {"gpu-1"})


def test_no_deadlock_is_broken_on_a_node_that_kured_is_rebooting(cluster, modules):
    automatic_nodes(cluster, 1)
    cluster.deadlock("gpu-1")
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "now"}}})
    audit = cluster.sandbox.audit()
    for module in (DRIVER, "stuck_pod_breaker"):
        assert codes(modules.succeed(module)) == {"gpu-1": "other-tool"}
    assert audit.writes() == []


def test_a_pause_that_begins_while_we_follow_the_controller_keeps_us_from_intervening(cluster, modules):
    automatic_nodes(cluster, 1)
    cluster.deadlock("gpu-1")
    paused = {"metadata": {"name": "gpuops-fleet", "annotations": {"gpuops.fleet/paused": "freeze"}}}

    def pausing_when_a_node_is_read(client):
        get = client.get

        def get_after_the_pause(resource, name, *rest):
            if resource.plural == "nodes":
                cluster.api.create("namespaces", paused, ignore=[409])
            return get(resource, name, *rest)

        client.get = get_after_the_pause
        return client

    audit = cluster.sandbox.audit()
    assert codes(modules.succeed(DRIVER, wrap_client=pausing_when_a_node_is_read)) == {"gpu-1": "paused"}
    assert audit.writes() == []
