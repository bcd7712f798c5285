"""Cordons that someone else lifts: our own are restored a few times, and theirs are not brought back."""

import pytest

from tests.integration.people import delete_operand, finish_job, uncordon
from tests.integration.runners import all_codes, codes, finding_ids, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    await_phase,
    bare_gpu_pod,
    leftovers,
    on,
    outdated_nodes,
    pod_names,
    record,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.waiting import wait_until

DRAIN, DRIVER = "gpu_node_drain", "gpu_driver_rollout"
WAIT = {**ROLL, "drain": {"busy": "wait"}}


class TestAToolThatKeepsLiftingOurCordon:
    def test_a_run_gives_up_on_a_held_node_and_keeps_its_hold(self, cluster, modules):
        working_nodes(cluster, 1)
        modules.succeed(DRAIN, nodes=["gpu-1"], state="cordoned", reason="fan")
        uncordon(cluster, "gpu-1")
        audit = cluster.sandbox.audit()
        result = modules.succeed(DRIVER, progress=lambda line: uncordon(cluster, "gpu-1"))
        assert (statuses(result), codes(result)) == ({"gpu-1": "skipped"}, {"gpu-1": "cordon-lifted"})
        assert 1 < sum(write.resource == "nodes" for write in audit.writes()) < 10
        assert record(cluster, "gpu-1")["holds"] == ["fan"]

    @pytest.mark.slow
    def test_a_node_that_waits_for_its_job_is_given_back(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "job", "gpu-1")
        run = modules.start(DRIVER, **WAIT)
        while wait_until(lambda: run.done() or cluster.cordoned(), "the cordon") and not run.done():
            uncordon(cluster, "gpu-1")
        assert codes(run.result()) == {"gpu-1": "cordon-lifted"}
        assert (cluster.driver("gpu-1"), pod_names(cluster, "gpu-1"), leftovers(cluster)) == (OLD_DRIVER, {"job"}, [])


class TestACordonThatWasThereBeforeOurs:
    def test_it_is_not_put_back_after_its_owner_lifted_it_during_our_drain(self, cluster, modules):
        outdated_nodes(cluster, 1)
        bare_gpu_pod(cluster, "job", "gpu-1")
        cluster.cordon("gpu-1")
        run = modules.start(DRIVER, **WAIT)
        await_phase(cluster, "gpu-1", "draining")
        uncordon(cluster, "gpu-1")
        wait_until(cluster.cordoned, "our own cordon")
        finish_job(cluster, "job")
        assert codes(run.result()) == {"gpu-1": "driver-replaced"}
        assert (cluster.driver("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (NEW_DRIVER, set(), [])

    @pytest.mark.slow
    def test_returning_a_held_node_does_not_bring_back_the_driver_managers(self, cluster, modules):
        outdated_nodes(cluster, 1)
        cluster.run_workload("guarded", on("gpu-1"), min_available=1)
        delete_operand(cluster, "gpu-1")
        wait_until(cluster.cordoned, "the driver manager's cordon")
        modules.succeed(DRAIN, nodes=["gpu-1"], state="cordoned", reason="inspection")
        assert record(cluster, "gpu-1")["was_cordoned"]
        cluster.api.delete("deployments", "guarded", "default")
        cluster.api.delete("poddisruptionbudgets", "guarded", "default")
        wait_until(lambda: cluster.is_working("gpu-1") and not cluster.cordoned(), "the driver manager to finish")
        result = modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned")
        assert ("released" in all_codes(result, "gpu-1"), finding_ids(result)) == (True, set())
        assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
