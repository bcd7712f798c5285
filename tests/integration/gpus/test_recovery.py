"""Deadlocks and broken drivers: what is named, what is mended, and what is left alone."""

from datetime import timedelta

import pytest

from tests.integration import proxies
from tests.integration.runners import codes, finding, reason, statuses
from tests.integration.scenes import NEW_DRIVER, ROLL, bare_gpu_pod, leftovers, on, uids, working_nodes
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
    result = modules.succeed(BREAKER, max_deletions=1)
    assert codes(result) == {"gpu-1": "pods-force-deleted", "gpu-2": "max-deletions"}
    assert finding(result, "too-many-stuck")
    assert [exists(cluster, pod) for pod in stuck] == [False, True]


@pytest.mark.slow
def test_a_busy_or_cordoned_node_is_left_to_the_rollout_which_drains_it_first(cluster, modules):
    working_nodes(cluster, 2)
    job = cluster.run_workload("job", on("gpu-1"))
    cluster.cordon("gpu-2")
    stuck = [cluster.deadlock(name) for name in ("gpu-1", "gpu-2")]
    result = modules.succeed(BREAKER)
    assert codes(result) == {"gpu-1": "pod-not-forced", "gpu-2": "pod-not-forced"}
    assert "default/job" in reason(result, "gpu-1")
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
        assert finding(modules.succeed("gpu_fleet_info", host=proxy), "driver-failed")["subject"] == "gpu-1"


@pytest.mark.slow
def test_the_fix_values_of_a_starved_build_cure_it(cluster, modules):
    working_nodes(cluster, 1)
    cluster.limit_memory("128Mi")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    cluster.change_policy(finding(modules.fail(DRIVER, **ROLL), "driver-oom")["fix_values"])
    modules.succeed(DRIVER)
    assert (cluster.driver("gpu-1"), cluster.cordoned()) == (NEW_DRIVER, set())


def test_the_breaker_says_what_moved_on_and_takes_finalizers_drivers_and_users_pods_only_on_request(cluster, modules):
    working_nodes(cluster, 1)
    stuck = cluster.deadlock("gpu-1")
    cluster.overdue(stuck, finalizers=["example.com/keep"])
    assert "example.com/keep" in reason(modules.succeed(BREAKER), "gpu-1")
    freed = modules.succeed(BREAKER, remove_finalizers=True)
    assert (codes(freed), freed["findings"]) == ({"gpu-1": "pods-force-deleted"}, [])
    cluster.wait_until_working()

    cluster.world.delays.pod_shutdown = float("inf")
    job = cluster.overdue(bare_gpu_pod(cluster, "job", "gpu-1")[0])
    assert not modules.succeed(BREAKER)["changed"]
    modules.succeed(BREAKER, force_user_pods=True)
    assert cluster.api.get("pods", job["metadata"]["name"], "default") is None
    driver = cluster.overdue(cluster.operand("gpu-1", "nvidia-driver-daemonset"))
    assert "force_driver_pods" in reason(modules.succeed(BREAKER), "gpu-1")
    assert exists(cluster, driver)
    modules.succeed(BREAKER, force_driver_pods=True)
    assert not exists(cluster, driver)


def test_labels_left_paused_go_back_to_exactly_what_they_were_unless_a_manager_is_at_work(cluster, modules):
    working_nodes(cluster, 2)
    cluster.deadlock("gpu-2", overdue=timedelta(0))
    deploy, paused = "nvidia.com/gpu.deploy.", "paused-for-driver-upgrade"
    left = {deploy + "device-plugin": paused, deploy + "dcgm-exporter": f"mine_{paused}", deploy + "dcgm": "false"}
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": left}})
    assert finding(modules.succeed("gpu_fleet_info"), "labels-paused")["subject"] == "gpu-1"
    assert codes(modules.succeed(BREAKER)) == {"gpu-1": "operands-resumed"}
    assert [cluster.labels("gpu-1")[key] for key in left] == ["true", "mine", "false"]
    assert cluster.labels("gpu-2")[deploy + "device-plugin"] == paused


def test_a_paused_label_that_someone_changes_meanwhile_is_kept_and_not_reported_as_restored(cluster, modules):
    working_nodes(cluster, 1)
    label = "nvidia.com/gpu.deploy.device-plugin"
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {label: "paused-for-driver-upgrade"}}})

    def overtaken(client):
        send = client.transport.send

        def send_after_a_person(request):
            if request.method == "PATCH":
                cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {label: "false"}}})
            return send(request)

        client.transport.send = send_after_a_person
        return client

    result = modules.succeed(BREAKER, wrap_client=overtaken)
    assert (result["changed"], codes(result)) == (False, {"gpu-1": "other-tool"})
    assert cluster.labels("gpu-1")[label] == "false"


def test_a_manager_that_gave_up_waiting_is_no_failure_once_the_deadlock_is_broken(cluster, modules):
    working_nodes(cluster, 1)
    cluster.deadlock("gpu-1")
    cluster.world.delays.operand_shutdown_timeout, cluster.world.delays.crash_backoff = 0, 600
    cluster.world.host("gpu-1").delete_pods("nvidia-driver-daemonset")
    wait_until(lambda: "CrashLoopBackOff" in str(cluster.operand("gpu-1", "nvidia-driver-daemonset")), "its timeout")
    assert finding(modules.succeed(BREAKER, confirm_within=0), "still-blocked")
    assert codes(modules.succeed(DRIVER)) == {"gpu-1": "node-unhealthy"}


def test_a_stuck_operand_beside_a_working_driver_is_freed_after_a_drain(cluster, modules):
    working_nodes(cluster, 1)
    cluster.run_workload("job", on("gpu-1"))
    cluster.set_faults("gpu-1", Fault.VALIDATOR_HANGS)
    driver, stuck = (
        cluster.operand("gpu-1", "nvidia-driver-daemonset"),
        cluster.operand("gpu-1", "nvidia-operator-validator"),
    )
    cluster.overdue(stuck)
    modules.succeed(DRIVER, drain={"busy": "evict"})
    assert (exists(cluster, stuck), exists(cluster, driver), cluster.cordoned()) == (False, True, set())


def test_a_stale_runtime_is_cured_by_restarting_the_toolkit_and_not_the_driver(cluster, modules):
    working_nodes(cluster, 1)
    driver, cluster.world.delays.crash_backoff = cluster.operand("gpu-1", "nvidia-driver-daemonset"), 0.1
    cluster.world.machines["gpu-1"].has_stale_runtime = True
    cluster.world.host("gpu-1").delete_pods("nvidia-operator-validator")
    assert "nvidia-smi" in finding(await_health(modules, "toolkit-stale"), "toolkit-stale")["message"]
    assert codes(modules.succeed(DRIVER)) == {"gpu-1": "toolkit-restarted"}
    assert (cluster.is_working("gpu-1"), exists(cluster, driver), cluster.cordoned()) == (True, True, set())


@pytest.mark.slow
def test_a_canary_goes_first_on_each_kernel(cluster, modules):
    for number, kernel in enumerate(["6.8.0-85", "6.8.0-85", "6.8.0-85", "6.14.0-9"], 1):
        cluster.add_node(f"gpu-{number}", "L4", kernel=kernel)
    cluster.install_operator()
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    cluster.set_faults("gpu-4", Fault.NO_KERNEL_HEADERS)
    result = modules.fail(DRIVER, **ROLL, max_parallel=4, max_unavailable=4)
    assert statuses(result) == {"gpu-1": "changed", "gpu-2": "blocked", "gpu-3": "blocked", "gpu-4": "failed"}
    message = finding(modules.succeed("gpu_fleet_info"), "kernel-headers-missing")["message"]
    assert message.index("6.14.0-9") < message.index("6.8.0-85")  # the broken kernel, then the one that works


def test_with_no_operator_a_taint_that_shuts_the_plugin_out_is_the_cause(cluster, modules):
    cluster.add_node(
        "gpu-1", labels={"nvidia.com/gpu.present": "true"}, taints=[{"key": "team", "effect": "NoSchedule"}]
    )
    labels = {"name": "nvidia-device-plugin-ds"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": "nvidia/k8s-device-plugin:1"}]},
    }
    body = {"metadata": {"name": "plugin"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    cluster.api.create("daemonsets", body, "default")
    assert modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "taint-not-tolerated"


class TestTheRole:
    @pytest.mark.slow
    def test_a_deadlock_an_oom_and_a_probe_kill_one_behind_the_other(self, cluster, playbooks):
        working_nodes(cluster, 2)
        job, healthy = cluster.run_workload("job", on("gpu-2")), cluster.operand("gpu-2", "nvidia-driver-daemonset")
        cluster.limit_memory("128Mi")
        cluster.world.machines["gpu-1"].slowness = 6
        cluster.world.machines["gpu-1"].driver_digest = "of another build"
        cluster.deadlock("gpu-1")
        assert "error [operand-stuck-terminating] gpu-1" in playbooks.run("gpuops.fleet.diagnose", {"a": 1}).output
        output = playbooks.run("gpuops.fleet.driver_recovery", {"a": 1}).output
        assert all(part in output for part in ("[driver-cured]", "failureThreshold")), output
        assert (cluster.is_working("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (True, set(), [])
        assert (uids(cluster.workload_pods("job")), exists(cluster, healthy)) == (uids(job), True)
        driver = cluster.release_values()["driver"]
        assert (driver["resources"]["limits"], driver["startupProbe"]) == ({"memory": "4Gi"}, {"failureThreshold": 246})
        audit = cluster.sandbox.audit()
        assert (playbooks.run("gpuops.fleet.driver_recovery", {"a": 1}).changed, audit.writes()) == (0, [])

    def test_it_deletes_nothing_that_a_person_must_mend_or_that_is_only_slow(self, cluster, playbooks):
        faults = {"headers": Fault.NO_KERNEL_HEADERS, "signed": Fault.SECURE_BOOT, "slow": Fault.SLOW_DRIVER_BUILD}
        for name in (*faults, "image"):
            cluster.add_node(name, "L4")
        cluster.install_operator()
        cluster.world.delays.crash_backoff = 600
        for name, fault in faults.items():
            cluster.set_faults(name, fault)
            cluster.reboot(name)
        cluster.change_policy({"driver": {"version": "999.0.1"}})
        cluster.world.host("image").delete_pods("nvidia-driver-daemonset")
        for name, sign in (
            ("headers", "CrashLoopBackOff"),
            ("signed", "CrashLoopBackOff"),
            ("image", "ImagePullBackOff"),
        ):
            wait_until(lambda name=name, sign=sign: sign in str(cluster.operand(name, "nvidia-driver-daemonset")), sign)
        audit = cluster.sandbox.audit()
        output = playbooks.run("gpuops.fleet.driver_recovery", {"a": 1}, fails=True).output
        for shown in (
            "[kernel-headers-missing] headers",
            "[secure-boot] signed",
            "[driver-image-missing] image",
            "driver-installing",
        ):
            assert shown in output
        assert audit.writes() == []

    @pytest.mark.slow
    def test_an_external_owners_policy_is_patched_only_in_an_emergency(self, cluster, modules, tmp_path):
        working_nodes(cluster, 1)
        cluster.limit_memory("128Mi")
        cluster.change_policy({"driver": {"version": NEW_DRIVER, "resources": {"requests": {"memory": "822Mi"}}}})
        cluster.world.host("gpu-1").delete_pods("nvidia-driver-daemonset")
        await_health(modules, "driver-pod-refused")
        cluster.change_policy({"driver": {"resources": None}})
        await_health(modules, "driver-oom")
        recovery = {"steps": ["driver_recovery"], "operator_owner": "external", "helm_folder": str(tmp_path)}
        audit = cluster.sandbox.audit()
        change = finding(modules.fail("gpu_operator_values", **recovery), "change-to-commit")["fix_values"]
        assert (change["driver"]["resources"]["limits"], audit.writes()) == ({"memory": "4Gi"}, [])
        assert finding(modules.succeed("gpu_operator_values", **recovery, emergency_patch=True), "change-to-commit")
        modules.succeed("gpu_fleet_plan", steps=["operator"], done=["operator"])
        modules.succeed(DRIVER, only_broken=True)
        assert (cluster.driver("gpu-1"), cluster.release_revisions()) == (NEW_DRIVER, 1)


def test_facts_about_a_healthy_fleet_need_no_logs(cluster, modules):
    working_nodes(cluster, 1, "A100")
    audit = cluster.sandbox.audit()
    info = modules.succeed("gpu_fleet_info")
    assert info["gpu_nodes"] == [
        {
            "name": "gpu-1",
            "health": "healthy",
            "hardware": "healthy",
            "ready": True,
            "cordoned": False,
            "product": "NVIDIA-A100-SXM4-40GB",
            "supply": "device-plugin",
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
