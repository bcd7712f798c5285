"""Rolling reboots, and the acceptance test before a node returns."""

from itertools import count

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._rollout.goals import DRIVER
from plugins.module_utils._rollout.stored.progress import MOST_GOALS
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.gpus import BY_NOTHING
from tests.simulation.jobs import Job
from tests.simulation.runs import Reboot, Return
from tests.simulation.simulation import Simulation
from tests.simulation.world import NEW, OLD

TEST = {"acceptance_test": "cuda"}


def boots(sim):
    return [machine.gpus.boots for machine in sim.machines]


def test_a_reboot_rolls_within_the_budget_and_once_for_each_reason(sim):
    job = Job(sim[2])
    assert sim.reboot().codes == [Code.REBOOTED, Code.BUSY, Code.REBOOTED]
    assert sim.reboot(drain={"busy": "reserve"}).code("gpu-2") is Code.RESERVED
    sim.person.declare_driver(NEW)
    job.end()
    assert sim.converge(nodes=["gpu-2"]).codes == [Code.RESERVED]
    sim.reboot(drain={"busy": "reserve"})
    assert not sim.reboot().outcome.changed
    assert boots(sim) == [1, 1, 1]
    sim.reboot(reason="another kernel")
    assert boots(sim) == [2, 2, 2]


def test_overlapping_runs_reboot_each_node_once(sim):
    sim.finish(sim.start(Reboot), sim.start(Reboot))
    assert boots(sim) == [1, 1, 1]


def test_a_node_whose_gpus_do_not_return_stops_the_reboot(sim):
    spoil(sim.world, OLD)
    assert sim.reboot(max_unavailable=3).codes == [Code.NOT_VERIFIED, Code.GOAL_STOPPED, Code.GOAL_STOPPED]
    sim.reboot(max_unavailable=3)
    assert boots(sim) == [1, 0, 0]


def test_a_reboot_pod_that_fails_is_quoted_and_its_node_is_not_released_as_rebooted(sim):
    sim[1].gpus.can_reboot = False
    run = sim.reboot(nodes=["gpu-1"])
    assert (run.codes, sim[1].gpus.launched) == ([Code.ACTION_FAILED], {})
    assert "the last line of the log" in run.outcome.nodes["gpu-1"].reason
    assert sim.converge().code("gpu-1") is Code.FAILED_EARLIER
    sim[1].gpus.can_reboot = True
    assert (sim.reboot(nodes=["gpu-1"], retry_failed=True).codes, boots(sim)) == ([Code.REBOOTED], [1, 0, 0])


def test_another_kind_of_run_does_not_release_a_node_whose_reboot_was_ordered(sim):
    run = sim.start(Reboot, nodes=["gpu-1"])
    run.at_request("create pod", run.kill)
    sim.finish(run)
    assert (sim.converge().code("gpu-1"), sim[1].is_open) == (Code.REBOOT_PENDING, False)


def test_a_failed_test_stops_the_driver_and_no_later_run_releases_the_node_unasked(sim):
    sim[1].gpus.fails_test = lambda: True
    sim.person.declare_driver(NEW)
    assert sim.converge(**TEST, max_unavailable=3).codes == [Code.TEST_FAILED, Code.GOAL_STOPPED, Code.GOAL_STOPPED]
    sim[1].gpus.fails_test = lambda: False
    for options in (TEST, {}):
        assert sim.converge(**options, max_unavailable=3).code("gpu-1") is Code.FAILED_EARLIER
    assert (sim[1].phase, sim[1].gpus.tests, sim[1].gpus.launched) == (Phase.FAILED, 1, {})
    assert Code.TEST_PASSED in sim.converge(**TEST, retry_failed=True).reasons("gpu-1")
    sim.require_converged()


def test_a_held_node_with_a_silent_fault_does_not_return(sim):
    sim.drain("gpu-1", **TEST)
    sim[1].gpus.cured_by = BY_NOTHING
    run = sim.give_back("gpu-1", **TEST)
    assert (run.status("gpu-1"), run.codes, sim[1].phase) == (Status.FAILED, [Code.TEST_FAILED], Phase.HELD)
    sim[1].gpus.cured_by = None
    assert sim.give_back("gpu-1", **TEST).reasons("gpu-1") == {Code.RELEASED, Code.TEST_PASSED}
    assert (sim[1].gpus.tests, sim[1].is_open) == (2, True)


def test_a_node_with_a_job_cannot_be_tested_and_says_so(sim):
    job = Job(sim[1])
    sim.person.hold(sim[1])
    assert (sim.give_back("gpu-1", **TEST).codes, job.is_running) == ([Code.NOT_VERIFIED], True)
    assert sim.give_back("gpu-1", acceptance_test="none").codes == [Code.RELEASED]


def test_a_stopped_return_removes_its_test_pod_and_leaves_the_hold(sim):
    sim.drain("gpu-1")
    run = sim.start(Return, nodes=["gpu-1"], **TEST)
    sim.until(lambda: sim[1].gpus.tests)
    run.stop()
    assert (sim.finish(run).codes, sim[1].gpus.launched, sim[1].phase) == ([Code.RUN_STOPPED], {}, Phase.HELD)


def test_no_other_reboot_makes_a_reason_count_again(simulate):
    sim, reasons = simulate(1), [f"kernel {number}" for number in range(MOST_GOALS + 2)]
    for reason in reasons * 2:
        sim.reboot(reason=reason)
    assert boots(sim) == [len(reasons)]


@pytest.mark.parametrize("between", ["converge", "uncordon", "a driver"])
def test_a_killed_reboot_happens_once_whatever_takes_the_node_next(between):
    for request in count(1):
        with Simulation(1) as sim:
            run = sim.start(Reboot)
            run.at_request(request, run.kill)
            if not sim.finish(run).was_killed:
                break
            sim.wait(600)
            if between == "a driver":
                sim.person.declare_driver(NEW)
            sim.give_back("gpu-1") if between == "uncordon" else sim.converge()
            sim.reboot()
            assert boots(sim) == [1], f"killed before request {request}"
    assert request > 1


def test_a_reboot_counts_although_the_run_that_went_on_to_a_driver_was_killed(simulate):
    sim = simulate(1)
    run = sim.start(Reboot)
    sim.until(lambda: sim[1].gpus.boots)
    run.kill()
    sim.wait(900)
    sim.person.declare_driver(NEW)
    run = sim.start()
    sim.until(lambda: sim[1].record.work == DRIVER)
    run.kill()
    sim.converge()
    sim.reboot()
    assert (boots(sim), sim[1].driver) == ([1], NEW)


def test_a_node_that_a_person_returns_after_a_failed_test_is_not_rebooted_again(sim):
    sim[1].gpus.fails_test = lambda: True
    sim.reboot(**TEST)
    sim[1].gpus.fails_test = lambda: False
    sim.give_back("gpu-1", **TEST)
    sim.reboot(**TEST)
    assert boots(sim) == [1, 1, 1]
