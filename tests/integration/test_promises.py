"""The promises of docs/promises.md, one class each."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration import proxies
from tests.integration.runners import all_codes, code, codes, finding, reason, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    RECORD,
    ROLL,
    age_plugin,
    await_phase,
    bare_gpu_pod,
    bare_pod,
    drivers,
    dying_after,
    events,
    expire_leases,
    leftovers,
    on,
    outdated_nodes,
    record,
    uids,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

DRAIN, DRIVER, MIG, TAINT = "gpu_node_drain", "gpu_driver_rollout", "mig_config_apply", "gpu_node_taint"
EVICT = {"busy": "evict"}


class TestAConvergedFleetGetsNoWrite:
    def test_by_any_module_in_check_mode_or_on_a_second_run(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        cluster.deadlock("gpu-1")
        tasks = [
            ("stuck_pod_breaker", {}),
            (TAINT, {"taints": ["nvidia.com/gpu:NoSchedule"]}),
            (MIG, {"config": "all-1g.10gb"}),
        ]
        for name, arguments in tasks:
            audit = cluster.sandbox.audit()
            predicted = modules.succeed(name, check=True, **arguments)
            assert (predicted["changed"], audit.writes()) == (True, [])
            real = modules.succeed(name, **arguments)
            assert audit.writes()
            assert real["diff"] == predicted["diff"] != []
            cluster.wait_until_working()
            audit = cluster.sandbox.audit()
            assert (modules.succeed(name, **arguments)["changed"], audit.writes()) == (False, [])


class TestEvidenceNotLabels:
    def test_a_layout_lost_behind_a_success_label_is_restored(self, cluster, modules):
        working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
        modules.succeed(MIG, config="all-balanced")
        balanced = cluster.resources("gpu-1")
        cluster.world.machines["gpu-1"].gpus[0].instances = {"7g.80gb": 1}
        cluster.world.host("gpu-1").delete_pods("nvidia-device-plugin-daemonset")
        wait_until(lambda: "nvidia.com/mig-7g.80gb" in cluster.resources("gpu-1"), "the drift to show")
        age_plugin(cluster, "gpu-1")
        assert cluster.labels("gpu-1")["nvidia.com/mig.config.state"] == "success"
        assert finding(modules.succeed("gpu_fleet_info"), "mig-drift")["subject"] == "gpu-1"
        assert codes(modules.succeed(MIG, config="all-balanced")) == {"gpu-1": "mig-applied"}
        assert cluster.resources("gpu-1") == balanced

    def test_a_hung_managers_old_success_is_not_believed(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
        result = modules.fail(MIG, config="all-1g.10gb", node_timeout=1)
        assert codes(result) == {"gpu-1": "action-failed"}
        assert cluster.cordoned() == {"gpu-1"}


class TestRefuseBeforeDisturbing:
    @pytest.mark.parametrize(
        ("config", "problem"),
        [("all-1g.5gb", "all-1g.5gb"), ("all-balanced", "mig.strategy")],
    )
    def test_a_layout_that_cannot_work(self, cluster, modules, config, problem):
        working_nodes(cluster, 1, "H100")
        audit = cluster.sandbox.audit()
        assert problem in finding(modules.fail(MIG, config=config), "mig-layout-invalid")["message"]
        assert audit.writes() == []

    def test_a_node_that_would_fail_verification_whatever_the_driver(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {"nvidia.com/gpu.deploy.device-plugin": "false"}}})
        wait_until(lambda: not cluster.operand("gpu-1", "nvidia-device-plugin-daemonset"), "the plugin to go")
        wait_until(lambda: not cluster.resources("gpu-1"), "its resources to go")

        def an_hour_later(client):
            client.now = lambda: client.transport.now() + 3600
            return client

        audit = cluster.sandbox.audit()
        assert "no-gpus-advertised" in reason(modules.succeed(DRIVER, **ROLL, wrap_client=an_hour_later), "gpu-1")
        assert audit.writes() == []

    def test_a_node_that_cannot_be_drained_is_not_cordoned_and_every_blocker_is_named(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "bare", "gpu-1", volumes=[{"name": "scratch", "emptyDir": {}}])
        audit = cluster.sandbox.audit()
        result = modules.fail(DRIVER, **ROLL, drain=EVICT)
        assert codes(result) == {"gpu-1": "drain-blocked"}
        assert "drain.force" in result["msg"]
        assert "drain.delete_emptydir_data" in result["msg"]
        assert audit.writes() == []


class TestOthersWorkSurvives:
    @pytest.mark.slow
    def test_a_concurrent_writers_taints(self, cluster, modules):
        cluster.add_node("node")
        numbers = itertools.count()

        def write_theirs():
            taint = {"key": f"theirs-{next(numbers)}", "effect": "NoSchedule"}
            cluster.api.patch("nodes", "node", [{"op": "add", "path": "/spec/taints/-", "value": taint}], kind="json")
            return f"{taint['key']}=:NoSchedule"

        def interfere(client):
            """One write of theirs falls between our read and our write, and another races with ours."""
            update = client.update

            def contested_update(*arguments):
                theirs.append(writer.submit(write_theirs))
                theirs[-1].result()
                theirs.append(writer.submit(write_theirs))
                return update(*arguments)

            client.update = contested_update
            return client

        modules.succeed(TAINT, nodes=["node"], taints=["ours=0:NoSchedule"])
        theirs = []
        with ThreadPoolExecutor(1) as writer:
            for value in range(1, 201):
                modules.succeed(TAINT, nodes=["node"], taints=[f"ours={value}:NoSchedule"], wrap_client=interfere)
        assert len(theirs) == 400
        assert cluster.taints("node") == sorted([*(write.result() for write in theirs), "ours=200:NoSchedule"])

    def test_an_administrators_cordon_though_the_driver_manager_lifts_it(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.cordon("gpu-1")
        modules.succeed(DRIVER, **ROLL)
        assert (cluster.driver("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (NEW_DRIVER, {"gpu-1"}, [])

    def test_nodes_that_are_paused_leaving_or_recorded_by_a_newer_version(self, cluster, modules):
        outdated_nodes(cluster, 3)
        leaving = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
        cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {"gpuops.fleet/paused": "benchmark"}}})
        cluster.api.patch("nodes", "gpu-2", {"spec": {"taints": [leaving]}})
        cluster.api.patch("nodes", "gpu-3", {"metadata": {"annotations": {RECORD: '{"format":9}'}}})
        audit = cluster.sandbox.audit()
        result = modules.succeed(DRIVER, **ROLL, max_unavailable=3)
        assert audit.writes() == []
        assert codes(result) == {"gpu-1": "paused", "gpu-2": "other-tool", "gpu-3": "state-unreadable"}


class TestTheBudgetHolds:
    def test_across_overlapping_runs_and_modules(self, cluster, modules):
        names = working_nodes(cluster, 4, "H100")
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        limits = {"max_parallel": 4, "max_unavailable": 2}
        with OutageWatch(cluster.api) as outages:
            runs = [modules.start(DRIVER, **ROLL, **limits) for _ in range(2)]
            runs.append(modules.start(MIG, config="all-1g.10gb", **limits))
            results = [run.result() for run in runs]
        assert [result.get("msg") for result in results] == [None] * 3
        assert len(outages.most_out) <= 2
        for name in names:  # a node passes from one run to another only by way of having no record
            owners = [json.loads(seen[RECORD])["run"] if RECORD in seen else None for seen in outages.annotations[name]]
            turns = [owner for owner, _ in itertools.groupby(owners)]
            assert (turns[::2], len(turns)) == ([None] * 3, 5)
        assert sum(result["summary"]["changed"] for result in results[:2]) == 4
        assert drivers(cluster, names) == [NEW_DRIVER] * 4
        assert [cluster.resources(name) for name in names] == [{"nvidia.com/gpu": 14}] * 4
        assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])

    @pytest.mark.slow
    def test_one_canary_goes_first_and_then_max_parallel_is_used(self, cluster, modules):
        names = outdated_nodes(cluster, 4)
        for name in names:
            cluster.set_faults(name, Fault.SLOW_DRIVER_BUILD)
        with OutageWatch(cluster.api) as outages:
            run = modules.start(DRIVER, **ROLL, max_parallel=2, max_unavailable="100%")
            await_phase(cluster, "gpu-1", "verifying")
            assert outages.ever_cordoned <= {"gpu-1"}
            cluster.set_faults("gpu-1")
            for name in ("gpu-2", "gpu-3"):
                await_phase(cluster, name, "verifying")
            for name in names:
                cluster.set_faults(name)
            assert not run.result()["failed"]
        assert len(outages.most_cordoned) == 2

    def test_with_no_room_nodes_are_skipped_naming_the_holder(self, cluster, modules):
        outdated_nodes(cluster, 2)
        cluster.cordon("gpu-2")
        audit = cluster.sandbox.audit()
        result = modules.succeed(DRIVER, **ROLL, nodes=["gpu-1"])
        assert (code(result, "gpu-1"), "gpu-2" in reason(result, "gpu-1")) == ("max-unavailable", True)
        assert audit.writes() == []

    def test_a_bad_change_scheduled_five_times_costs_one_node_even_once_that_node_is_gone(self, cluster, modules):
        outdated_nodes(cluster, 3, version="999.0.1")
        wide = {**ROLL, "max_parallel": 3, "max_unavailable": 3}
        first = modules.fail(DRIVER, **wide)
        assert statuses(first) == {"gpu-1": "failed", "gpu-2": "blocked", "gpu-3": "blocked"}
        assert codes(first) == {"gpu-1": "action-failed", "gpu-2": "goal-stopped", "gpu-3": "goal-stopped"}
        assert "999.0.1-ubuntu24.04" in finding(first, "driver-image-missing")["message"]
        audit = cluster.sandbox.audit()
        for _ in range(4):
            assert statuses(modules.fail(DRIVER, **wide)) == statuses(first)
        cluster.api.delete("nodes", "gpu-1")
        assert statuses(modules.fail(DRIVER, **wide)) == {"gpu-2": "blocked", "gpu-3": "blocked"}
        assert (audit.writes(), drivers(cluster, ["gpu-2", "gpu-3"])) == ([], [OLD_DRIVER] * 2)

    def test_a_closed_window_or_a_paused_namespace_takes_no_node(self, cluster, modules):
        outdated_nodes(cluster, 1)
        audit = cluster.sandbox.audit()
        for window in ({"start_before": "2020-01-01T00:00:00Z"}, {"start_within": "1h", "started_at": 1}):
            assert codes(modules.succeed(DRIVER, **ROLL, **window)) == {"gpu-1": "window-closed"}
        paused = {"name": "gpuops-fleet", "annotations": {"gpuops.fleet/paused": "change freeze"}}
        cluster.api.create("namespaces", {"metadata": paused})
        assert "change freeze" in reason(modules.succeed(DRIVER, **ROLL), "gpu-1")
        assert "change freeze" in finding(modules.succeed("gpu_fleet_info"), "paused")["message"]
        assert audit.writes() == []


class TestKillItAnywhere:
    @pytest.mark.parametrize("work", [DRIVER, MIG])
    @pytest.mark.slow
    def test_after_each_write_in_turn(self, cluster, modules, work):
        working_nodes(cluster, 1, "H100")
        for writes in itertools.count(1):
            version, config, count = [(OLD_DRIVER, "all-disabled", 2), (NEW_DRIVER, "all-1g.10gb", 14)][writes % 2]
            administrators = {"gpu-1"} if writes % 3 == 0 else set()
            cluster.api.patch("nodes", "gpu-1", {"spec": {"unschedulable": bool(administrators)}})
            if work == DRIVER:
                cluster.change_policy({"driver": {"version": version}})
            arguments = ROLL if work == DRIVER else {"config": config}
            survived = not modules.run(work, wrap_client=dying_after(writes), **arguments)["failed"]
            expire_leases(cluster)
            modules.succeed(work, **arguments)
            if work == DRIVER:
                assert cluster.driver("gpu-1") == version
            else:
                assert cluster.resources("gpu-1") == {"nvidia.com/gpu": count}
            assert (cluster.cordoned(), record(cluster, "gpu-1")) == (administrators, None), writes
            assert leftovers(cluster) == [], writes
            if survived:
                break
        assert writes > 6

    def test_a_layout_that_turns_out_wrong_after_its_run_died_is_applied_again(self, cluster, modules):
        working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
        cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
        modules.fail(MIG, config="all-3g.40gb", wrap_client=dying_after(sending="verifying"))
        assert record(cluster, "gpu-1")["phase"] == "verifying"
        expire_leases(cluster)
        cluster.set_faults("gpu-1")
        dead = record(cluster, "gpu-1")["run"]
        run = modules.start(MIG, config="all-3g.40gb")
        wait_until(lambda: run.done() or (record(cluster, "gpu-1") or {}).get("run") != dead, "the adoption")
        age_plugin(cluster, "gpu-1")
        assert not run.result()["failed"]
        assert (cluster.resources("gpu-1"), cluster.cordoned()) == ({"nvidia.com/mig-3g.40gb": 4}, set())

    def test_a_drain_after_each_write_in_turn(self, cluster, modules):
        for name in ("one", "administrators"):
            cluster.add_node(name)
        cluster.cordon("administrators")
        both = {"nodes": ["one", "administrators"], "reason": "kernel", "drain": {"force": True}}
        for writes in itertools.count(1):
            bare_pod(cluster, "web", "one")
            survived = not modules.run(DRAIN, wrap_client=dying_after(writes), **both)["failed"]
            expire_leases(cluster)
            modules.succeed(DRAIN, **both)
            assert (cluster.pods("one"), record(cluster, "one")["holds"]) == ([], ["kernel"]), writes
            modules.succeed(DRAIN, **both, state="uncordoned")
            assert (cluster.cordoned(), leftovers(cluster)) == ({"administrators"}, []), writes
            if survived:
                break
        assert writes > 10

    def test_a_node_on_which_every_run_dies_is_given_up_and_stops_its_goal(self, cluster, modules):
        working_nodes(cluster, 2, "H100")
        for _ in range(3):
            modules.fail(MIG, config="all-1g.10gb", wrap_client=dying_after(sending='"phase":"applying"'))
            expire_leases(cluster)
        result = modules.fail(MIG, config="all-1g.10gb", max_unavailable=2)
        assert statuses(result) == {"gpu-1": "failed", "gpu-2": "blocked"}
        assert [record(cluster, "gpu-1")[field] for field in ("phase", "attempts")] == ["failed", 3]

    @pytest.mark.slow
    def test_a_rollout_finishes_through_a_restart_of_the_api_server(self, cluster, modules):
        names = outdated_nodes(cluster, 2)
        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        run = modules.start(DRIVER, **ROLL)
        await_phase(cluster, "gpu-1", "verifying")
        cluster.sandbox.control_plane.restart_api_server()
        cluster.set_faults("gpu-1")
        assert not run.result()["failed"]
        assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([NEW_DRIVER] * 2, set(), [])

    @pytest.mark.slow
    def test_a_rollout_finishes_over_a_bad_network(self, cluster, modules):
        names = outdated_nodes(cluster, 2)
        cluster.run_workload("serving", {}, replicas=2, min_available=1)
        chance, first = random.Random(7), [None]

        def fault(method, path):
            return first.pop() if first else chance.choice([429, 500, "reset", "lost"] + [None] * 16)

        with proxies.unreliable(cluster.sandbox.control_plane, fault) as proxy:
            modules.succeed(DRIVER, **ROLL, host=proxy, drain=EVICT)
        assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([NEW_DRIVER] * 2, set(), [])
        assert events(cluster, "gpu-1") == [
            f"GpuFleet{step}" for step in ("Draining", "Applying", "Verifying", "Released")
        ]


class TestANodeReturnsOnlyAfterItsGpusAreVerified:
    def test_it_stays_cordoned_while_the_driver_builds(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        run = modules.start(DRIVER, **ROLL)
        wait_until(lambda: cluster.world.machines["gpu-1"].driver_version is None, "the driver manager")
        wait_until(lambda: cluster.labels("gpu-1")["nvidia.com/gpu.deploy.device-plugin"] == "true", "its end")
        assert wait_until(cluster.cordoned, "our cordon to be restored") == {"gpu-1"}
        assert not run.done()
        cluster.set_faults("gpu-1")
        assert not run.result()["failed"]
        assert (cluster.is_working("gpu-1"), cluster.cordoned()) == (True, set())

    def test_a_failed_node_keeps_its_cause_and_is_released_once_it_works(self, cluster, modules):
        names = outdated_nodes(cluster, 2)
        cluster.set_faults("gpu-1", Fault.SECURE_BOOT)
        modules.fail(DRIVER, **ROLL)
        assert cluster.cordoned() == {"gpu-1"}
        assert record(cluster, "gpu-1")["phase"] == "failed"
        assert "Key was rejected by service" in record(cluster, "gpu-1")["cause"]
        cluster.api.patch("nodes", "gpu-1", {"spec": {"unschedulable": False}})  # as a restarted driver manager does
        modules.fail(DRIVER, **ROLL)
        assert cluster.cordoned() == {"gpu-1"}
        cluster.set_faults("gpu-1")
        cluster.wait_until_working()
        modules.succeed(DRIVER, **ROLL)
        assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([NEW_DRIVER] * 2, set(), [])

    def test_a_new_goal_repairs_the_failed_node(self, cluster, modules):
        names = outdated_nodes(cluster, 2, version="999.0.1")
        modules.fail(DRIVER, **ROLL)
        cluster.change_policy({"driver": {"version": OLD_DRIVER}})
        assert codes(modules.succeed(DRIVER)) == {"gpu-1": "driver-replaced"}
        assert (drivers(cluster, names), cluster.cordoned()) == ([OLD_DRIVER] * 2, set())

    def test_retry_failed_tries_a_failed_layout_again(self, cluster, modules):
        working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
        cluster.set_faults("gpu-1", Fault.MIG_APPLY_FAILS)
        assert codes(modules.fail(MIG, config="all-3g.40gb")) == {"gpu-1": "action-failed"}
        cluster.set_faults("gpu-1")
        assert codes(modules.fail(MIG, config="all-3g.40gb")) == {"gpu-1": "failed-earlier"}
        modules.succeed(MIG, config="all-3g.40gb", retry_failed=True)
        assert (cluster.resources("gpu-1"), cluster.cordoned()) == ({"nvidia.com/mig-3g.40gb": 4}, set())


class TestNoEndlessWaitNoFalseSuccess:
    def test_a_drain_that_a_budget_blocks_fails_by_name_and_waits_for_the_budget_to_change(self, cluster, modules):
        outdated_nodes(cluster, 1)
        pods = cluster.run_workload("guarded", on("gpu-1"), min_available=1)
        result = modules.fail(DRIVER, **ROLL, drain={**EVICT, "timeout": 1})
        assert f"default/{pods[0]['metadata']['name']} (The disruption budget guarded needs" in result["msg"]
        assert (result["changed"], code(result, "gpu-1")) == (True, "drain-failed")
        assert (uids(cluster.workload_pods("guarded")), cluster.cordoned(), leftovers(cluster)) == (
            uids(pods),
            set(),
            [],
        )
        audit = cluster.sandbox.audit()
        assert statuses(modules.fail(DRIVER, **ROLL, drain=EVICT)) == {"gpu-1": "failed"}
        assert audit.writes() == []
        cluster.api.delete("poddisruptionbudgets", "guarded", "default")
        assert statuses(modules.succeed(DRIVER, **ROLL, drain=EVICT)) == {"gpu-1": "changed"}

    @pytest.mark.slow
    def test_an_error_midway_still_reports_what_changed(self, cluster, modules):
        outdated_nodes(cluster, 2)
        cluster.run_workload("job", on("gpu-2"))
        with proxies.unreliable(
            cluster.sandbox.control_plane, lambda _, path: 403 if "eviction" in path else None
        ) as proxy:
            result = modules.fail(DRIVER, **ROLL, host=proxy, drain=EVICT)
        assert "pods/eviction" in result["msg"]
        assert (result["changed"], codes(result)) == (True, {"gpu-1": "driver-replaced", "gpu-2": "api-error"})
        assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])

    def test_a_node_that_disappears_is_no_failure(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
        run = modules.start(DRIVER, **ROLL)
        await_phase(cluster, "gpu-1", "verifying")
        cluster.api.delete("nodes", "gpu-1")
        assert (run.result()["failed"], code(run.result(), "gpu-1")) == (False, "node-deleted")


class TestLosingWorkIsOptIn:
    def test_a_working_driver_is_not_restarted_without_consent(self, cluster, modules):
        outdated_nodes(cluster, 1)
        audit = cluster.sandbox.audit()
        assert codes(modules.succeed(DRIVER)) == {"gpu-1": "restart-not-allowed"}
        assert audit.writes() == []

    def test_a_busy_node_is_skipped_and_only_gpu_pods_make_it_busy(self, cluster, modules):
        outdated_nodes(cluster, 2)
        job = cluster.run_workload("job", on("gpu-1"))
        web = cluster.run_workload("web", on("gpu-2"), limits={"cpu": 1})
        with OutageWatch(cluster.api) as outages:
            assert statuses(modules.succeed(DRIVER, **ROLL)) == {"gpu-1": "skipped", "gpu-2": "changed"}
        assert outages.ever_cordoned == {"gpu-2"}
        assert uids(cluster.workload_pods("job") + cluster.workload_pods("web")) == uids(job + web)

    def test_a_job_that_lands_just_before_the_cordon_is_spared(self, cluster, modules):
        outdated_nodes(cluster, 1)
        job = []

        def land(line):
            job.extend(bare_gpu_pod(cluster, "late", "gpu-1") if "draining for" in line else [])

        assert statuses(modules.succeed(DRIVER, **ROLL, progress=land)) == {"gpu-1": "skipped"}
        assert (uids(cluster.workload_pods("late")), cluster.cordoned(), leftovers(cluster)) == (uids(job), set(), [])

    def test_busy_wait_lets_the_job_finish(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "job", "gpu-1")
        audit = cluster.sandbox.audit()
        assert codes(modules.succeed(DRIVER, **ROLL, drain={"busy": "wait", "timeout": 1})) == {"gpu-1": "busy"}
        assert cluster.cordoned() == set()
        run = modules.start(DRIVER, **ROLL, drain={"busy": "wait"})
        await_phase(cluster, "gpu-1", "draining")
        cluster.api.patch("pods", "job/status", {"status": {"phase": "Succeeded"}}, "default")
        assert (statuses(run.result()), cluster.driver("gpu-1")) == ({"gpu-1": "changed"}, NEW_DRIVER)
        assert not [write for write in audit.writes() if "eviction" in write.uri]

    def test_bare_pods_and_their_data_go_when_that_is_asked_for(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "bare", "gpu-1", volumes=[{"name": "scratch", "emptyDir": {}}])
        result = modules.succeed(DRIVER, **ROLL, drain={**EVICT, "force": True, "delete_emptydir_data": True})
        assert all_codes(result, "gpu-1") == ["driver-replaced", "pods-evicted"]
        assert "default/bare" in reason(result, "gpu-1")
        assert cluster.pods("gpu-1", "default") == []
