"""Fleets that are never idle, under the real scheduler and Job controller. The simulation covers order and timing."""

import contextlib
import json
import re
from datetime import datetime, timedelta

import pytest

from tests.integration.people import annotate, evictions, uncordon
from tests.integration.runners import all_codes, code, codes, finding, reason, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    account,
    bare_gpu_pod,
    bare_pod,
    drivers,
    leftovers,
    on,
    outdated_nodes,
    phases,
    record,
    uids,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.jobs import Queue
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

DRIVER, DRAIN = "gpu_driver_rollout", "gpu_node_drain"
RESERVE = {**ROLL, "drain": {"busy": "reserve"}, "max_unavailable": "2"}
LONG_AGO = "2020-01-01T00:00:00Z"
RACK = "nvidia.com/gpu.clique"


def reserving(**drain):
    return {**RESERVE, "drain": {"busy": "reserve", **drain}}


def names_of(pods):
    return sorted(pod["metadata"]["name"] for pod in pods)


def assert_done(cluster, names):
    assert drivers(cluster, names) == [NEW_DRIVER] * len(names)
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
    assert [cluster.taints(name) for name in names] == [[]] * len(names)


def progress(cluster):
    """Return what the cluster stores about canaries and waves, or None."""
    stored = [each.get("data", {}) for each in cluster.api.list("configmaps", "gpuops-fleet")]
    return next((json.loads(data["progress.json"]) for data in stored if "progress.json" in data), None)


def age_progress(cluster, by):
    """As if every node had been verified that much earlier."""
    stored = progress(cluster)
    for goal in stored["goals"]:
        earlier = {name: datetime.fromisoformat(time) - by for name, time in goal["verified"].items()}
        goal["verified"] = {name: time.strftime("%Y-%m-%dT%H:%M:%SZ") for name, time in earlier.items()}
    cluster.api.patch("configmaps", "failures", {"data": {"progress.json": json.dumps(stored)}}, "gpuops-fleet")


@contextlib.contextmanager
def in_background(modules, **arguments):
    """Run a rollout beside the test, and stop it if the test fails, so that it cannot reach the next test's cluster."""
    ended = []
    run = modules.start(DRIVER, abandoned=lambda: bool(ended), **arguments)
    try:
        yield run
    finally:
        ended.append(True)
        run.exception()


def succeeded(run):
    result = run.result()
    assert not result["failed"], result["msg"]
    return result


@pytest.mark.slow
def test_a_skipped_node_says_how_long_its_driver_has_been_due(cluster, modules, jobs):
    jobs.run("train", *outdated_nodes(cluster, 1))
    result = modules.succeed(DRIVER, **ROLL)
    assert codes(result) == {"gpu-1": "busy"}
    assert re.search(rf"{NEW_DRIVER} has been due for (less than a minute|\d+m)", reason(result, "gpu-1"))


class TestReserving:
    def test_a_jobs_nodes_are_reserved_and_a_later_run_does_them_with_the_rollouts_tier(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 2)
        jobs.run("train", *names, activeDeadlineSeconds=7 * 86400)
        options, whole = RESERVE | account(cluster, modules, "rollouts"), cluster.sandbox.audit()
        with Queue(jobs):
            predicted = modules.succeed(DRIVER, check=True, **options)
            assert (predicted["changed"], whole.writes()) == (True, [])
            first = modules.succeed(DRIVER, **options)
            assert codes(first) == codes(predicted) == dict.fromkeys(names, "reserved")
            assert (first["changed"], set(statuses(first).values())) == (True, {"skipped"})
            assert (cluster.cordoned(), phases(cluster)) == (set(names), dict.fromkeys(names, "reserved"))
            assert record(cluster, "gpu-1")["format"] == 2

            audit = cluster.sandbox.audit()
            for check in (True, False):
                again = modules.succeed(DRIVER, check=check, **options)
                assert (again["changed"], codes(again), audit.writes()) == (False, codes(first), [])
                assert "default/train" in reason(again, "gpu-1")

            jobs.finish("train")
            assert jobs.running() == {}
            assert codes(modules.succeed(DRIVER, **options)) == dict.fromkeys(names, "driver-replaced")
            assert_done(cluster, names)
            wait_until(lambda: jobs.running().keys() == set(names), "the queue to refill the nodes")
        assert (evictions(whole), jobs.harmed()) == ([], set())

    def test_a_run_that_stays_takes_each_node_as_it_falls_idle(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 3)
        running = {"short": ["gpu-2"], "long": ["gpu-1", "gpu-3"]}
        for name, nodes in running.items():
            jobs.run(name, *nodes)
        audit = cluster.sandbox.audit()
        options = {**RESERVE, "max_reserved": "100%", "start_within": "1h"}
        with Queue(jobs), OutageWatch(cluster.api) as outages, in_background(modules, **options) as run:
            while running:
                job = wait_until(lambda: next((j for j in running if cluster.cordoned() >= {*running[j]}), 0), "a job")
                nodes = running.pop(job)
                assert (drivers(cluster, nodes), run.done()) == ([OLD_DRIVER] * len(nodes), False)
                jobs.finish(job)
                wait_until(lambda nodes=nodes: set(drivers(cluster, nodes)) == {NEW_DRIVER}, f"the nodes of {job}")
            assert codes(succeeded(run)) == dict.fromkeys(names, "driver-replaced")
        assert_done(cluster, names)
        assert [outages.drains(name) for name in names] == [1, 1, 1]
        assert (evictions(audit), jobs.harmed()) == ([], set())

    def test_uncordon_and_a_pause_lift_a_reservation(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1")
        modules.succeed(DRIVER, **RESERVE)
        assert finding(modules.succeed("gpu_fleet_info"), "node-reserved")["subject"] == "gpu-1"
        lifted = modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned")
        assert (lifted["changed"], cluster.cordoned(), leftovers(cluster)) == (True, set(), [])

        assert codes(modules.succeed(DRIVER, **RESERVE)) == {"gpu-1": "reserved"}
        annotate(cluster, "gpuops-fleet", {"gpuops.fleet/paused": "freeze"}, "namespaces")
        paused = modules.succeed(DRIVER, **RESERVE)
        assert set(all_codes(paused, "gpu-1")) == {"paused", "reservation-lifted"}
        assert (paused["changed"], cluster.cordoned(), leftovers(cluster)) == (True, set(), [])
        audit = cluster.sandbox.audit()
        assert (codes(modules.succeed(DRIVER, **RESERVE)), audit.writes()) == ({"gpu-1": "paused"}, [])
        assert (jobs.nodes("train"), jobs.harmed()) == (["gpu-1"], set())

    @pytest.mark.slow
    def test_a_restarted_pod_that_cannot_return_gets_the_reservation_back(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 2)
        lost, kept = jobs.run("train", *names)
        modules.succeed(DRIVER, **RESERVE)
        cluster.api.delete("pods", lost["metadata"]["name"], "default")
        wait_until(lambda: "Unschedulable" in str(jobs.pods("train")), "a replacement that finds no node")

        def runs_again():
            results.append(modules.succeed(DRIVER, **RESERVE))
            return len(jobs.nodes("train")) == 2

        results = []
        wait_until(runs_again, "the job to run again")
        assert "job-stuck" in {each for result in results for node in result["nodes"] for each in node["codes"]}
        assert uids([kept]) <= uids(jobs.pods("train"))

    @pytest.mark.slow
    def test_a_jobs_deadline_is_shown(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1", activeDeadlineSeconds=3 * 86400)
        started = datetime.fromisoformat(cluster.api.get("jobs", "train", "default")["status"]["startTime"])
        result = modules.succeed(DRIVER, check=True, **RESERVE, **account(cluster, modules, "rollouts"))
        assert str((started + timedelta(days=3)).date()) in reason(result, "gpu-1")

    @pytest.mark.slow
    def test_a_slurm_node_is_busy_by_its_pods_conditions(self, cluster, modules):
        outdated_nodes(cluster, 1)
        owner = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "workers", "uid": "1"}
        bare_gpu_pod(cluster, "slurmd", "gpu-1", meta={"ownerReferences": [{**owner, "controller": True}]})

        def slurm_says(**states):
            conditions = [{"type": f"SlurmNodeState{state}", "status": str(value)} for state, value in states.items()]
            body = {"status": {"conditions": conditions}}
            cluster.api.patch("pods", "slurmd/status", body, "default", kind="strategic-merge")

        audit = cluster.sandbox.audit()
        for states in ({"Allocated": True}, {"Drain": True}, {"Allocated": False, "Completing": True}):
            slurm_says(**states)
            assert codes(modules.succeed(DRIVER, **RESERVE)) == {"gpu-1": "reserved"}
        assert evictions(audit) == []
        slurm_says(Completing=False, Idle=True)
        assert codes(modules.succeed(DRIVER, **RESERVE)) == {"gpu-1": "driver-replaced"}
        assert evictions(audit) == ["slurmd"]

    def test_a_drain_fails_on_the_node_that_it_reserves_and_a_later_one_holds_it(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1")
        options = {"nodes": ["gpu-1"], "reason": "new disks", "drain": {"busy": "reserve"}}
        assert codes(modules.fail(DRAIN, **options)) == phases(cluster) == {"gpu-1": "reserved"}
        modules.succeed(DRIVER, **ROLL)  # a scheduled rollout has other work there, and must leave the reservation
        assert phases(cluster) == {"gpu-1": "reserved"}
        jobs.finish("train")
        assert codes(modules.succeed(DRAIN, **options)) == phases(cluster) == {"gpu-1": "held"}
        assert (record(cluster, "gpu-1")["holds"], jobs.harmed()) == (["new disks"], set())

    @pytest.mark.slow
    def test_a_drain_under_skip_leaves_out_a_node_that_a_rollout_has_reserved(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1")
        modules.succeed(DRIVER, **RESERVE)
        result = modules.fail(DRAIN, nodes=["gpu-1"], drain={"busy": "skip"})
        assert (result["left_out"], phases(cluster)) == (["gpu-1"], {"gpu-1": "reserved"})

    @pytest.mark.slow
    def test_a_drain_and_a_rollout_that_wait_for_one_node_write_nothing(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1")
        for _ in range(2):
            audit = cluster.sandbox.audit()
            drained = modules.fail(DRAIN, nodes=["gpu-1"], drain={"busy": "reserve"})
            assert codes(drained) == codes(modules.succeed(DRIVER, **RESERVE)) == {"gpu-1": "reserved"}
        assert audit.writes() == []


class TestEvicting:
    @pytest.mark.slow
    def test_after_evict_after_the_whole_job_is_evicted(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 2)
        pods, audit = jobs.run("train", *names), cluster.sandbox.audit()
        for later in ("2999-01-01T00:00:00Z", "48h"):
            assert codes(modules.succeed(DRIVER, **reserving(evict_after=later))) == dict.fromkeys(names, "reserved")
        assert evictions(audit) == []
        modules.succeed(DRIVER, **reserving(evict_after=LONG_AGO))
        assert sorted(evictions(audit)) == names_of(pods)
        assert_done(cluster, names)

    @pytest.mark.slow
    def test_services_go_once_the_jobs_have_ended_and_within_their_budget(self, cluster, modules, jobs):
        outdated_nodes(cluster, 1)
        jobs.run("train", "gpu-1", gpus=1)
        chat, audit = cluster.run_workload("chat", {}, min_available=1), cluster.sandbox.audit()
        assert (codes(modules.succeed(DRIVER, **RESERVE)), audit.writes()) == ({"gpu-1": "never-idle"}, [])
        options = reserving(evict_services=True)
        assert (codes(modules.succeed(DRIVER, **options)), evictions(audit)) == ({"gpu-1": "reserved"}, [])

        jobs.finish("train")
        with in_background(modules, **options) as run:
            wait_until(lambda: evictions(audit) or run.done(), "an eviction, which the budget refuses")
            assert (uids(cluster.workload_pods("chat")), cluster.driver("gpu-1")) == (uids(chat), OLD_DRIVER)
            cluster.add_node("spare", "L4")
            cluster.api.patch("deployments", "chat", {"spec": {"replicas": 2}}, "default")
            assert code(succeeded(run), "gpu-1") == "driver-replaced"
        assert (set(evictions(audit)), jobs.harmed()) == (set(names_of(chat)), set())
        assert_done(cluster, ["gpu-1"])

    @pytest.mark.slow
    def test_interleaved_jobs_are_evicted_one_after_the_other_and_once_each(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 4)
        pods = [*jobs.run("odd", "gpu-1", "gpu-3"), *jobs.run("even", "gpu-2", "gpu-4")]
        audit = cluster.sandbox.audit()
        with OutageWatch(cluster.api) as outages:
            modules.succeed(DRIVER, **ROLL, drain={"busy": "evict"}, batch_by="job", max_unavailable="2")
        assert sorted(evictions(audit)) == names_of(pods)
        assert [name.split("-")[0] for name in evictions(audit)] in (
            ["odd", "odd", "even", "even"],
            ["even", "even", "odd", "odd"],
        )
        assert outages.most_cordoned in ({"gpu-1", "gpu-3"}, {"gpu-2", "gpu-4"})
        assert_done(cluster, names)

    @pytest.mark.slow
    def test_an_evicted_replica_lands_on_a_node_that_is_done(self, cluster, modules):
        *names, done = outdated_nodes(cluster, 3)
        modules.succeed(DRIVER, **ROLL, nodes=[done])
        hungry = {"name": "main", "image": "work:1", "resources": {"limits": {"cpu": 24}}}
        bare_pod(cluster, "web", done, containers=[hungry])  # so that the scheduler likes this node least
        replicas = []
        for name in names:
            for other in set(names) - {name}:
                cluster.cordon(other)
            replicas += cluster.run_workload(f"chat-{name}", {})
            for other in names:
                uncordon(cluster, other)
        assert [pod["spec"]["nodeName"] for pod in replicas] == names
        audit = cluster.sandbox.audit()
        modules.succeed(DRIVER, **ROLL, drain={"busy": "evict"})
        assert sorted(evictions(audit)) == names_of(replicas)
        assert_done(cluster, [*names, done])


class TestWaiting:
    @pytest.mark.slow
    def test_a_finished_jobs_other_node_does_not_take_the_next_job(self, cluster, modules, jobs):
        names = outdated_nodes(cluster, 2)
        jobs.run("train", *names)
        options = {**ROLL, "drain": {"busy": "wait"}, "batch_by": "job", "max_unavailable": "2"}
        with Queue(jobs), in_background(modules, **options) as run:  # the queue's jobs never end
            wait_until(lambda: cluster.cordoned() == set(names) or run.done(), "both cordons")
            jobs.finish("train")
            assert codes(succeeded(run)) == dict.fromkeys(names, "driver-replaced")
        assert_done(cluster, names)
        assert jobs.harmed() == set()

    def test_a_node_is_not_cordoned_for_a_pod_that_never_ends(self, cluster, modules):
        outdated_nodes(cluster, 1)
        chat, audit = cluster.run_workload("chat", on("gpu-1")), cluster.sandbox.audit()
        for busy in ("wait", "reserve"):
            result = modules.succeed(DRIVER, **ROLL, drain={"busy": busy, "timeout": 5})
            assert (codes(result), audit.writes()) == ({"gpu-1": "never-idle"}, [])
            assert "evict_services" in reason(result, "gpu-1")
        modules.succeed(DRIVER, **ROLL, drain={"busy": "wait", "evict_services": True})
        assert (evictions(audit), cluster.driver("gpu-1")) == (names_of(chat), NEW_DRIVER)


class TestRacks:
    @pytest.mark.slow
    def test_a_rack_never_serves_with_two_drivers_though_its_label_vanishes(self, cluster, modules, jobs):
        rack = ["gpu-1", "gpu-3"]
        for name in ("gpu-1", "gpu-2", "gpu-3"):
            cluster.add_node(name, "B200", clique="fabric.1" if name in rack else "fabric.2")
        cluster.install_operator()
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        jobs.run("train", "gpu-3")
        options = {**RESERVE, "batch_by": RACK, "max_unavailable": "3"}
        with OutageWatch(cluster.api) as outages:
            modules.succeed(DRIVER, **options)
            assert phases(cluster) == dict.fromkeys(rack, "reserved")
            cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {RACK: None}}})  # as when its labeller restarts
            modules.succeed(DRIVER, **options)
            assert (cluster.cordoned(), cluster.driver("gpu-3")) == (set(rack), OLD_DRIVER)

            cluster.set_faults("gpu-3", Fault.SLOW_DRIVER_BUILD)
            jobs.finish("train")
            with in_background(modules, **options) as run:
                wait_until(lambda: RACK not in cluster.labels("gpu-3") or run.done(), "the label to vanish")
                cluster.set_faults("gpu-3")
                succeeded(run)
        assert (len(outages.served_together(rack)), jobs.harmed()) == (1, set())
        assert_done(cluster, ["gpu-1", "gpu-2", "gpu-3"])

    @pytest.mark.slow
    def test_a_rack_that_is_larger_than_the_budget_is_blocked(self, cluster, modules):
        for name in ("gpu-1", "gpu-2"):
            cluster.add_node(name, "B200", clique="fabric.1")
        cluster.install_operator()
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        audit = cluster.sandbox.audit()
        result = modules.fail(DRIVER, **ROLL, batch_by=RACK, max_unavailable="1")
        assert (set(codes(result).values()), audit.writes()) == ({"batch-too-large"}, [])


class TestWaves:
    @pytest.mark.slow
    def test_waves_last_across_runs_and_leave_nothing_behind(self, cluster, modules):
        names = outdated_nodes(cluster, 3)
        options = {**ROLL, "waves": ["1", "2", "100%"], "soak": "12h"}
        for done in (1, 2):
            result = modules.succeed(DRIVER, **options)
            assert sorted(codes(result).values()) == ["driver-replaced", *["soaking"] * (3 - done)]
            audit = cluster.sandbox.audit()
            for check in (True, False):
                assert set(codes(modules.succeed(DRIVER, check=check, **options)).values()) == {"soaking"}
            assert (drivers(cluster, names).count(NEW_DRIVER), audit.writes()) == (done, [])
            age_progress(cluster, timedelta(hours=13))
        modules.succeed(DRIVER, **options)
        assert_done(cluster, names)
        audit = cluster.sandbox.audit()
        assert (modules.succeed(DRIVER, **options)["changed"], audit.writes(), progress(cluster)) == (False, [], None)
