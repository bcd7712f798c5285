"""The declared driver changes while a node is being worked on for the earlier one."""

import pytest

from tests.integration.people import BAD_DRIVER, failures, finish_job
from tests.integration.runners import all_codes, codes, reason
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    await_phase,
    bare_gpu_pod,
    drivers,
    leftovers,
    on,
    outdated_nodes,
    record,
    uids,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

DRIVER = "gpu_driver_rollout"
THIRD_DRIVER = "580.105.08"


def test_a_version_that_is_withdrawn_during_the_drain_costs_no_job(cluster, modules):
    outdated_nodes(cluster, 1)
    job = cluster.run_workload("guarded", on("gpu-1"), min_available=1)
    run = modules.start(DRIVER, **ROLL, drain={"busy": "evict"})
    await_phase(cluster, "gpu-1", "draining")
    cluster.change_policy({"driver": {"version": OLD_DRIVER}})
    assert (all_codes(run.result(), "gpu-1"), run.result()["diff"]) == (["goal-changed"], [])
    assert (uids(cluster.workload_pods("guarded")), cluster.driver("gpu-1")) == (uids(job), OLD_DRIVER)
    assert (cluster.cordoned(), leftovers(cluster), failures(cluster)) == (set(), [], [])


@pytest.mark.slow
def test_a_bad_version_that_arrives_during_the_drain_is_the_one_that_fails(cluster, modules):
    outdated_nodes(cluster, 2)
    bare_gpu_pod(cluster, "job", "gpu-1")
    run = modules.start(DRIVER, **ROLL, nodes=["gpu-1"], drain={"busy": "wait"})
    await_phase(cluster, "gpu-1", "draining")
    cluster.change_policy({"driver": {"version": BAD_DRIVER}})
    finish_job(cluster, "job")
    assert codes(run.result()) == {"gpu-1": "action-failed"}
    assert [entry["goal"].split()[1] for entry in (record(cluster, "gpu-1"), *failures(cluster))] == [BAD_DRIVER] * 2
    assert codes(modules.fail(DRIVER, **ROLL, max_unavailable=2))["gpu-2"] == "goal-stopped"
    assert (cluster.cordoned(), cluster.driver("gpu-2")) == ({"gpu-1"}, OLD_DRIVER)


@pytest.mark.slow
def test_a_good_version_that_arrives_during_the_build_follows_the_first(cluster, modules):
    outdated_nodes(cluster, 1)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    run = modules.start(DRIVER, **ROLL)
    wait_until(lambda: cluster.world.machines["gpu-1"].driver_version is None, "the old driver to be unloaded")
    cluster.change_policy({"driver": {"version": THIRD_DRIVER}})
    cluster.set_faults("gpu-1")
    assert (run.result()["failed"], codes(run.result())) == (False, {"gpu-1": "driver-replaced"})
    assert all(version in reason(run.result(), "gpu-1") for version in (OLD_DRIVER, NEW_DRIVER, THIRD_DRIVER))
    assert drivers(cluster, ["gpu-1"]) == [THIRD_DRIVER]
    assert (cluster.cordoned(), leftovers(cluster), failures(cluster)) == (set(), [], [])
