"""Deadlocks and broken drivers: what is named, what is mended, and what is left alone."""

from datetime import timedelta

import pytest

from tests.integration import proxies
from tests.integration.runners import finding, reason, statuses
from tests.integration.scenes import NEW_DRIVER, ROLL, on, uids, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

BREAKER, DRIVER = "stuck_pod_breaker", "gpu_driver_rollout"


def exists(cluster, pod):
    return cluster.api.get("pods", pod["metadata"]["name"], NAMESPACE) is not None


def await_health(modules, expected):
    return wait_until(
        lambda: (info := modules.succeed("gpu_fleet_info"))["gpu_nodes"][0]["health"] == expected and info, expected
    )


def test_a_pod_is_forced_only_once_it_is_overdue(cluster, modules):
    working_nodes(cluster, 1)
    stuck = cluster.deadlock("gpu-1", overdue=timedelta(hours=1))
    assert not modules.succeed(BREAKER, stuck_for="2h")["changed"]
    assert exists(cluster, stuck)
    assert statuses(modules.succeed(BREAKER)) == {"gpu-1": "changed"}
    assert not exists(cluster, stuck)
    cluster.wait_until_working()


def test_max_deletions_bounds_a_run(cluster, modules):
    stuck = [cluster.deadlock(name) for name in working_nodes(cluster, 2)]
    assert "probably wider" in finding(modules.succeed(BREAKER, max_deletions=1), "too-many-stuck")["message"]
    assert [exists(cluster, pod) for pod in stuck] == [False, True]


def test_a_busy_or_cordoned_node_is_left_to_the_rollout_which_drains_it_first(cluster, modules):
    working_nodes(cluster, 2)
    job = cluster.run_workload("job", on("gpu-1"))
    cluster.cordon("gpu-2")
    stuck = [cluster.deadlock(name) for name in ("gpu-1", "gpu-2")]
    result = modules.succeed(BREAKER)
    assert "would evict default/job" in reason(result, "gpu-1")
    assert "would lift the node's cordon" in reason(result, "gpu-2")
    assert all(exists(cluster, pod) for pod in stuck)

    assert statuses(modules.succeed(DRIVER)) == {"gpu-1": "skipped", "gpu-2": "changed"}
    assert uids(cluster.workload_pods("job")) == uids(job)
    modules.succeed(DRIVER, drain={"busy": "evict"})
    assert (cluster.is_working("gpu-1"), cluster.is_working("gpu-2"), cluster.cordoned()) == (True, True, {"gpu-2"})


@pytest.mark.parametrize(
    ("fault", "cause", "status"),
    [
        (Fault.NO_KERNEL_HEADERS, "kernel-headers-missing", "blocked"),
        (Fault.SECURE_BOOT, "secure-boot", "blocked"),
        (Fault.SLOW_DRIVER_BUILD, "driver-installing", "skipped"),
    ],
)
def test_what_a_restart_cannot_cure_is_named_and_not_restarted(cluster, modules, fault, cause, status):
    working_nodes(cluster, 1)
    cluster.set_faults("gpu-1", fault)
    cluster.world.delays.crash_backoff = 600
    cluster.world.machines["gpu-1"].reboot()
    assert finding(await_health(modules, cause), cause)["subject"] == "gpu-1"
    audit = cluster.sandbox.audit()
    assert statuses(modules.run(DRIVER, **ROLL)) == {"gpu-1": status}
    assert audit.writes() == []


def test_unreadable_logs_weaken_the_diagnosis_without_failing_it(cluster, modules):
    working_nodes(cluster, 1)
    cluster.set_faults("gpu-1", Fault.NO_KERNEL_HEADERS)
    cluster.world.machines["gpu-1"].reboot()
    await_health(modules, "kernel-headers-missing")
    with proxies.unreliable(cluster.sandbox.control_plane, lambda _, path: 403 if "/log?" in path else None) as proxy:
        assert (
            "its log could not be read"
            in finding(modules.succeed("gpu_fleet_info", host=proxy), "driver-failed")["message"]
        )


def test_the_fix_values_of_a_starved_build_cure_it(cluster, modules):
    working_nodes(cluster, 1)
    cluster.limit_memory("128Mi")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    cluster.change_policy(finding(modules.fail(DRIVER, **ROLL), "driver-oom")["fix_values"])
    modules.succeed(DRIVER)
    assert (cluster.driver("gpu-1"), cluster.cordoned()) == (NEW_DRIVER, set())


def test_with_auto_upgrade_on_the_operators_controller_is_not_competed_with(cluster, modules):
    working_nodes(cluster, 1, driver={"version": OLD_DRIVER})
    skip = "nvidia.com/gpu-driver-upgrade.skip"
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {skip: "true"}}})
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    audit = cluster.sandbox.audit()
    assert "upgrade controller" in reason(modules.succeed(DRIVER, **ROLL), "gpu-1")
    assert audit.writes() == []
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {skip: None}}})
    wait_until(lambda: cluster.driver("gpu-1") == NEW_DRIVER and not cluster.cordoned(), "the operator's upgrade")


def test_facts_about_a_healthy_fleet_need_no_logs(cluster, modules):
    working_nodes(cluster, 1, "A100")
    audit = cluster.sandbox.audit()
    info = modules.succeed("gpu_fleet_info")
    assert info["gpu_nodes"] == [
        {
            "name": "gpu-1",
            "health": "healthy",
            "ready": True,
            "cordoned": False,
            "product": "NVIDIA-A100-SXM4-40GB",
            "gpus": 2,
            "resources": {"nvidia.com/gpu": 2},
            "driver_version": OLD_DRIVER,
            "driver_outdated": False,
            "mig_config": "all-disabled",
            "taints": [],
            "rollout": None,
        }
    ]
    assert (info["operator"]["namespace"], info["operator"]["release"], info["findings"]) == (
        NAMESPACE,
        "gpu-operator",
        [],
    )
    assert not [request for request in audit.requests() if "/log" in request.uri]
