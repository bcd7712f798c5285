"""gpu_node_drain, and the drain that every rollout shares."""

import pytest

from tests.integration import proxies
from tests.integration.runners import all_codes, code, codes, finding, reason, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    RECORD,
    ROLL,
    await_phase,
    bare_gpu_pod,
    bare_pod,
    drivers,
    events,
    leftovers,
    on,
    outdated_nodes,
    pod_names,
    record,
    uids,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

DRAIN, DRIVER, MIG = "gpu_node_drain", "gpu_driver_rollout", "mig_config_apply"
ONE = {"nodes": ["gpu-1"]}
CPU = {"cpu": 1}


def claim(cluster, name, device_class):
    request = {"name": "device", "exactly": {"deviceClassName": device_class}}
    cluster.api.create(
        "resourceclaims", {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}, "default"
    )
    return {"resourceClaims": [{"name": "device", "resourceClaimName": name}]}


class TestEmptyingANode:
    def test_scope_gpu_takes_just_the_gpu_users_however_they_got_their_gpu(self, cluster, modules):
        working_nodes(cluster, 1)
        cluster.api.create("runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"}, ignore=[409])
        shared = [{"name": "i", "image": "i:1", "resources": {"limits": {"nvidia.com/gpu.shared": 1}}}]
        pods = {
            "shared-in-init": {"initContainers": shared},
            "by-claim": claim(cluster, "card", "gpu.nvidia.com"),
            "by-class": {"runtimeClassName": "nvidia"},
            "by-host-path": {},
            "network": claim(cluster, "port", "nic.example.com"),
            "web": {},
        }
        for name, spec in pods.items():
            if "resourceClaims" in spec:  # no DRA driver runs here, so the pod cannot start
                spec |= {"nodeName": "gpu-1", "containers": [{"name": "main", "image": "work:1"}]}
                pod = {"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}
                cluster.api.create("pods", pod, "default")
            else:
                bare_pod(cluster, name, "gpu-1", **spec)
        template = {
            "metadata": {"labels": {"app": "exporter"}},
            "spec": {"runtimeClassName": "nvidia", "containers": [{"name": "main", "image": "exporter:1"}]},
        }
        spec = {"selector": {"matchLabels": {"app": "exporter"}}, "template": template}
        cluster.api.create("daemonsets", {"metadata": {"name": "exporter"}, "spec": spec}, "default")
        wait_until(lambda: cluster.workload_pods("exporter"), "the exporter")
        result = modules.succeed(
            DRAIN, **ONE, drain={"scope": "gpu", "force": True, "extra_selector": "app=by-host-path"}
        )
        assert pod_names(cluster, "gpu-1") == {"network", "web", "exporter"}
        assert "default/exporter-" in finding(result, "daemonset-holds-gpu")["message"]

    def test_a_protected_pod_and_our_own_keep_the_node_uncordoned(self, cluster, modules, monkeypatch):
        cluster.add_node("gpu-1")
        bare_pod(cluster, "precious", "gpu-1", meta={"annotations": {"karpenter.sh/do-not-disrupt": "true"}})
        bare_pod(cluster, "automation-job-7", "gpu-1")
        monkeypatch.setenv("HOSTNAME", "automation-job-7")
        audit = cluster.sandbox.audit()
        result = modules.fail(DRAIN, **ONE, drain={"force": True})
        assert codes(result) == {"gpu-1": "drain-blocked"}
        assert all(pod in result["msg"] for pod in ("default/precious", "default/automation-job-7"))
        modules.fail(DRAIN, **ONE, drain={"force": True, "ignore_do_not_disrupt": True, "disable_eviction": True})
        assert audit.writes() == []

    def test_pods_that_a_budget_lets_go_one_by_one_block_neither_check_mode_nor_a_real_run(self, cluster, modules):
        cluster.add_node("gpu-1")
        cluster.run_workload("serving", {}, replicas=2, min_available=1, limits=CPU)
        cluster.add_node("spare")
        audit = cluster.sandbox.audit()
        assert statuses(modules.succeed(DRAIN, check=True, **ONE)) == {"gpu-1": "changed"}
        assert audit.writes() == []
        modules.succeed(DRAIN, **ONE)
        assert cluster.pods("gpu-1") == []

    def test_a_budget_holds_up_no_other_pod_which_is_not_evicted_again_for_nothing(self, cluster, modules):
        cluster.add_node("gpu-1")
        guarded = cluster.run_workload("guarded", {}, min_available=1, limits=CPU)
        web = cluster.run_workload("web", {}, limits=CPU)
        result = modules.fail(DRAIN, **ONE, drain={"timeout": 1})
        assert all_codes(result, "gpu-1") == ["drain-failed", "pods-evicted"]
        assert all(pod in result["msg"] for pod in ("default/guarded-", "default/web-"))
        assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
        wait_until(lambda: uids(cluster.workload_pods("web")) - uids(web), "its replacement")
        audit = cluster.sandbox.audit()
        assert codes(modules.fail(DRAIN, **ONE)) == {"gpu-1": "failed-earlier"}
        cluster.api.create("nodes", {"metadata": {"name": "new"}, "spec": {"unschedulable": True}})
        assert statuses(modules.fail(DRAIN, check=True, nodes=["gpu-1", "new"]))["gpu-1"] == "failed"
        assert (audit.writes(), uids(cluster.workload_pods("guarded"))) == ([], uids(guarded))
        modules.succeed(DRAIN, **ONE, drain={"disable_eviction": True})
        assert cluster.pods("gpu-1") == []

    def test_a_pod_that_outlasts_the_drain_fails_it_three_times_at_most(self, cluster, modules):
        cluster.add_node("gpu-1")
        bare_pod(cluster, "slow", "gpu-1", terminationGracePeriodSeconds=86400)
        cluster.world.delays.pod_shutdown = float("inf")
        for _ in range(3):
            result = modules.fail(DRAIN, **ONE, drain={"timeout": 0.5, "force": True})
            assert (code(result, "gpu-1"), "default/slow" in result["msg"]) == ("drain-failed", True)
        audit = cluster.sandbox.audit()
        assert codes(modules.fail(DRAIN, **ONE)) == {"gpu-1": "failed-earlier"}
        assert audit.writes() == []

    def test_an_error_after_some_evictions_names_them(self, cluster, modules):
        cluster.add_node("gpu-1")
        for name in ("web", "locked"):
            bare_pod(cluster, name, "gpu-1")
        with proxies.unreliable(
            cluster.sandbox.control_plane, lambda _, path: 403 if "locked/ev" in path else None
        ) as proxy:
            result = modules.fail(DRAIN, **ONE, drain={"force": True}, host=proxy)
        assert all_codes(result, "gpu-1") == ["drain-failed", "pods-evicted"]
        assert all(name in result["msg"] for name in ("pods/eviction", "default/locked", "default/web"))
        assert cluster.cordoned() == set()

    def test_a_cordon_that_is_lifted_during_the_drain_is_restored(self, cluster, modules):
        cluster.add_node("gpu-1")
        bare_gpu_pod(cluster, "job", "gpu-1")
        lines = []
        run = modules.start(DRAIN, **ONE, drain={"busy": "wait"}, progress=lines.append)
        await_phase(cluster, "gpu-1", "draining")
        cluster.api.patch("nodes", "gpu-1", {"spec": {"unschedulable": False}})
        wait_until(cluster.cordoned, "our cordon")
        wait_until(lambda: "gpu-1: draining, waiting: default/job to finish (0 of 1 done)" in lines, "its progress")
        cluster.api.delete("pods", "job", "default")
        assert statuses(run.result()) == {"gpu-1": "changed"}
        assert lines[-1] == "gpu-1: changed, drained and held: no reason given (1 of 1 done)"


class TestHolding:
    def test_there_and_back_with_no_write_in_check_mode_or_on_a_second_run(self, cluster, modules):
        working_nodes(cluster, 1)
        cluster.run_workload("job", {})
        for state, cordoned in (("drained", {"gpu-1"}), ("uncordoned", set()), ("cordoned", {"gpu-1"})):
            arguments = {**ONE, "state": state, "reason": "new fans"}
            audit = cluster.sandbox.audit()
            predicted = modules.succeed(DRAIN, check=True, **arguments)
            assert (predicted["changed"], audit.writes()) == (True, [])
            assert modules.succeed(DRAIN, **arguments)["diff"] == predicted["diff"] != []
            audit = cluster.sandbox.audit()
            assert (modules.succeed(DRAIN, **arguments)["changed"], audit.writes()) == (False, [])
            assert cluster.cordoned() == cordoned
        assert events(cluster, "gpu-1") == ["GpuFleetDraining", "GpuFleetHeld", "GpuFleetReleased", "GpuFleetHeld"]
        assert "new fans" in finding(modules.succeed("gpu_fleet_info"), "node-held")["message"]

    def test_it_needs_a_selection(self, cluster, modules):
        assert "nodes or selector" in modules.fail(DRAIN)["msg"]

    def test_more_than_the_budget_is_refused_up_front_and_a_skip_is_a_failure(self, cluster, modules):
        names = working_nodes(cluster, 2)
        cluster.run_workload("job", on("gpu-1"))
        audit = cluster.sandbox.audit()
        assert codes(modules.fail(DRAIN, nodes=names)) == dict.fromkeys(names, "max-unavailable")
        skipping = {"busy": {"drain": {"busy": "skip"}}, "window-closed": {"start_before": "2020-01-01T00:00:00Z"}}
        for why, options in skipping.items():
            result = modules.fail(DRAIN, **ONE, **options)
            assert (statuses(result), code(result, "gpu-1")) == ({"gpu-1": "blocked"}, why)
        assert audit.writes() == []

    def test_the_brake_is_never_refused_and_evicts_nothing(self, cluster, modules):
        names = working_nodes(cluster, 2)
        job = cluster.run_workload("job", {})
        paused = {"name": "gpuops-fleet", "annotations": {"gpuops.fleet/paused": "freeze"}}
        cluster.api.create("namespaces", {"metadata": paused})
        cluster.api.patch("nodes", "gpu-2", {"metadata": {"annotations": {RECORD: '{"format":9}'}}})
        result = modules.fail(DRAIN, nodes=[*names, "gpu-3"], state="cordoned", max_unavailable=0)
        assert statuses(result) == {"gpu-1": "changed", "gpu-2": "changed", "gpu-3": "failed"}
        assert codes(result) == {"gpu-1": "held", "gpu-2": "state-unreadable", "gpu-3": "node-not-found"}
        assert (cluster.cordoned(), uids(cluster.workload_pods("job"))) == (set(names), uids(job))
        assert record(cluster, "gpu-2") == {"format": 9}

    def test_one_node_that_cannot_be_written_does_not_stop_the_brake(self, cluster, modules):
        names = [f"node-{number:02}" for number in range(12)]
        for name in names:
            cluster.api.create("nodes", {"metadata": {"name": name, "labels": {"hall": "2"}}})
        assert finding(modules.fail(DRAIN, selector="hal=2", state="cordoned"), "no-nodes-selected")
        with proxies.unreliable(
            cluster.sandbox.control_plane, lambda _, path: 403 if "node-00" in path else None
        ) as proxy:
            result = modules.fail(DRAIN, selector="hall=2", state="cordoned", host=proxy)
        assert (result["summary"]["changed"], cluster.cordoned()) == (11, set(names[1:]))

    def test_the_brake_outlasts_a_run_that_has_the_node(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        run = modules.start(DRIVER, **ROLL)
        await_phase(cluster, "gpu-1", "verifying")
        modules.succeed(DRAIN, **ONE, state="cordoned", reason="smoke")
        cluster.set_faults("gpu-1")
        assert not run.result()["failed"]
        assert (cluster.driver("gpu-1"), cluster.cordoned()) == (NEW_DRIVER, {"gpu-1"})
        assert [record(cluster, "gpu-1")[field] for field in ("phase", "holds")] == ["held", ["smoke"]]

    def test_the_brake_stops_a_drain(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "job", "gpu-1")
        run = modules.start(DRIVER, **ROLL, drain={"busy": "wait"})
        await_phase(cluster, "gpu-1", "draining")
        modules.succeed(DRAIN, **ONE, state="cordoned", reason="smoke")
        assert codes(run.result()) == {"gpu-1": "on-hold"}
        assert (record(cluster, "gpu-1")["phase"], cluster.cordoned()) == ("held", {"gpu-1"})

    def test_a_schedule_keeps_a_hold_and_only_a_task_that_names_the_node_changes_it(self, cluster, modules):
        outdated_nodes(cluster, 1)
        modules.succeed(DRAIN, **ONE, reason="kernel")
        cluster.api.patch("nodes", "gpu-1", {"spec": {"unschedulable": False}})
        assert all_codes(modules.succeed(DRIVER, **ROLL), "gpu-1") == ["cordon-restored", "on-hold"]
        assert (cluster.driver("gpu-1"), cluster.cordoned()) == (OLD_DRIVER, {"gpu-1"})
        modules.succeed(DRIVER, **ROLL, **ONE)
        assert (cluster.driver("gpu-1"), cluster.cordoned()) == (NEW_DRIVER, {"gpu-1"})
        assert record(cluster, "gpu-1")["holds"] == ["kernel"]

    @pytest.mark.parametrize("state", ["drained", "cordoned"])
    @pytest.mark.slow
    def test_a_reason_acknowledges_a_failure_so_that_the_rest_go_on(self, cluster, modules, state):
        names = outdated_nodes(cluster, 2)
        cluster.set_faults("gpu-1", Fault.SECURE_BOOT)
        roll = {**ROLL, "max_unavailable": 2}
        modules.fail(DRIVER, **roll)
        modules.succeed(DRAIN, **ONE, state=state)
        assert code(modules.fail(DRIVER, **roll), "gpu-2") == "goal-stopped"
        acknowledged = modules.succeed(DRAIN, **ONE, state=state, reason="firmware ticket")
        assert all_codes(acknowledged, "gpu-1") == ["held", "failure-acknowledged"]
        assert statuses(modules.succeed(DRIVER, **roll)) == {"gpu-1": "skipped", "gpu-2": "changed"}
        assert (drivers(cluster, names), cluster.cordoned()) == ([None, NEW_DRIVER], {"gpu-1"})


class TestReturning:
    def test_a_brake_or_another_tool_that_comes_during_the_wait_stands(self, cluster, modules):
        cluster.add_node("gpu-1")
        modules.succeed(DRAIN, **ONE, reason="fans")
        rebooting = "weave.works/kured-reboot-in-progress"
        cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {rebooting: "now"}}})
        lines = []
        run = modules.start(DRAIN, **ONE, state="uncordoned", progress=lines.append)
        assert "kured" in wait_until(lambda: lines, "the wait")[0]
        modules.succeed(DRAIN, **ONE, state="cordoned", reason="smoke")
        cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {rebooting: None}}})
        assert "smoke" in finding(run.result(), "still-cordoned")["message"]
        assert (cluster.cordoned(), record(cluster, "gpu-1")["holds"]) == ({"gpu-1"}, ["smoke"])

    @pytest.mark.slow
    def test_a_node_that_comes_back_with_fewer_gpus_stays_out(self, cluster, modules):
        working_nodes(cluster, 1)
        modules.succeed(DRAIN, **ONE)
        cluster.world.machines["gpu-1"].gpus.pop()
        cluster.reboot("gpu-1")
        assert finding(modules.fail(DRAIN, **ONE, state="uncordoned"), "gpu-missing")["subject"] == "gpu-1"
        assert cluster.cordoned() == {"gpu-1"}
        modules.succeed(DRAIN, **ONE, state="uncordoned", verify=False)
        assert cluster.cordoned() == set()

    @pytest.mark.slow
    def test_a_failed_node_returns_once_it_works_or_unverified_on_request(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.set_faults("gpu-1", Fault.SECURE_BOOT)
        modules.fail(DRIVER, **ROLL)
        assert "secure-boot" in reason(modules.fail(DRAIN, **ONE, state="uncordoned"), "gpu-1")
        assert (cluster.cordoned(), record(cluster, "gpu-1")["phase"]) == ({"gpu-1"}, "failed")
        assert modules.succeed(DRAIN, check=True, **ONE, state="uncordoned", verify=False)["changed"]
        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        wait_until(
            lambda: (
                "running"
                in cluster.operand("gpu-1", "nvidia-driver-daemonset")["status"]["containerStatuses"][0]["state"]
            ),
            "a build",
        )
        lines = []
        run = modules.start(DRAIN, **ONE, state="uncordoned", progress=lines.append)
        wait_until(lambda: lines, "the wait")
        cluster.set_faults("gpu-1")
        assert all_codes(run.result(), "gpu-1") == ["released", "failure-acknowledged"]
        assert (cluster.is_working("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (True, set(), [])

    def test_someone_elses_cordon_and_hold_are_lifted_only_on_request(self, cluster, modules):
        cluster.add_node("gpu-1")
        cluster.cordon("gpu-1")
        for why in ("theirs", "ours"):
            modules.succeed(DRAIN, **ONE, reason=why)
        back = {**ONE, "state": "uncordoned"}
        result = modules.succeed(DRAIN, **back, reason="ours", keep_other_holds=True)
        assert "theirs" in finding(result, "still-cordoned")["message"]
        assert record(cluster, "gpu-1")["holds"] == ["theirs"]
        assert "lift_any_cordon" in finding(modules.succeed(DRAIN, **back), "still-cordoned")["remedy"]
        assert codes(modules.fail(DRAIN, **back)) == {"gpu-1": "foreign-cordon"}
        assert (cluster.cordoned(), leftovers(cluster)) == ({"gpu-1"}, [])
        modules.succeed(DRAIN, **back, lift_any_cordon=True)
        assert cluster.cordoned() == set()

    @pytest.mark.slow
    def test_a_status_from_before_a_reboot_is_not_believed(self, cluster, modules):
        working_nodes(cluster, 1)
        modules.succeed(DRAIN, **ONE)
        cluster.api.create("leases", {"metadata": {"name": "gpu-1"}}, "kube-node-lease")
        assert codes(modules.fail(DRAIN, **ONE, state="uncordoned", node_timeout=1)) == {"gpu-1": "not-verified"}
        run, beats = modules.start(DRAIN, **ONE, state="uncordoned"), iter(range(10**6))

        def beat():
            cluster.api.patch("leases", "gpu-1", {"spec": {"leaseTransitions": next(beats)}}, "kube-node-lease")
            return run.done()

        wait_until(beat, "the uncordon")
        assert (run.result()["failed"], cluster.cordoned()) == (False, set())


class TestSharedMemory:
    @staticmethod
    def trainer(cluster):
        container = {
            "name": "main",
            "image": "work:1",
            "resources": {"limits": {"nvidia.com/gpu": 1}},
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }
        volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        bare_pod(cluster, "trainer", "gpu-1", containers=[container], volumes=volumes)

    def test_it_does_not_block_our_drain(self, cluster, modules):
        working_nodes(cluster, 1)
        self.trainer(cluster)
        modules.succeed(DRAIN, **ONE, drain={"scope": "gpu", "force": True})
        assert pod_names(cluster, "gpu-1") == set()

    def test_it_blocks_the_operators_upgrade_controller_which_follows_kubectl(self, cluster, modules):
        working_nodes(cluster, 1, driver={"version": OLD_DRIVER})
        self.trainer(cluster)
        kubectl = cluster.sandbox.run("kubectl", "drain", "gpu-1", "--force", "--ignore-daemonsets", "--dry-run=client")
        assert "local storage (use --delete-emptydir-data to override): default/trainer" in kubectl.stderr
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        wait_until(lambda: "upgrade-failed" in cluster.labels("gpu-1").values(), "the controller to give up")
        result = modules.fail(DRIVER, **ROLL)
        assert code(result, "gpu-1") == "drain-blocked"
        assert all(name in reason(result, "gpu-1") for name in ("default/trainer", "gpuPodDeletion.deleteEmptyDir"))
