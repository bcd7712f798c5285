"""max_unavailable, max_parallel and the maintenance window, within one run and across several."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.jobs import Job, JobQueue
from tests.simulation.objects import SEVENTHS
from tests.simulation.simulation import HOUR
from tests.simulation.world import NEW, OLD


def out(sim):
    return sum(phase is not None for phase in sim.phases)


@pytest.mark.parametrize(("max_parallel", "max_unavailable"), [(3, 5), (5, 3)])
def test_after_its_canary_a_goal_goes_as_fast_as_the_lower_limit_allows(simulate, max_parallel, max_unavailable):
    sim = simulate(6)
    sim.person.declare_driver(NEW)
    run = sim.start(max_parallel=max_parallel, max_unavailable=max_unavailable)
    assert max(sim.observe(run, lambda: out(sim))) == 3
    assert run.codes == [Code.DRIVER_REPLACED] * 6


def test_a_cordon_of_someone_else_takes_room_and_its_node_needs_none(sim):
    sim.person.cordon(sim[3])
    sim.person.declare_driver(NEW)
    run = sim.converge(max_unavailable=1)
    assert run.codes == [Code.MAX_UNAVAILABLE, Code.MAX_UNAVAILABLE, Code.DRIVER_REPLACED]
    assert (sim.drivers, sim.cordons) == ([OLD, OLD, NEW], [False, False, True])


def test_a_run_waits_for_a_starting_node_that_holds_the_room(sim):
    sim[3].operands.reboot()
    sim.until(lambda: sim[3].node.ready and not sim[3].node.allocatable)
    sim.person.declare_driver(NEW)
    run = sim.converge(nodes=["gpu-1"], max_unavailable=1)
    assert run.codes == [Code.DRIVER_REPLACED]
    assert sim[3].works


def test_nodes_whose_gpus_are_no_resource_count_as_serving(simulate):
    sim = simulate([{"has_plugin": False}] * 4)
    run = sim.drain(*sim.world.machines, max_unavailable=1, max_parallel=4)
    assert run.codes == [Code.HELD, *[Code.MAX_UNAVAILABLE] * 3]
    assert sim.cordons == [True, False, False, False]


def test_nodes_whose_gpus_are_no_resource_use_up_no_room(simulate):
    sim = simulate([{}, {"has_plugin": False}, {"has_plugin": False}])
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"], max_unavailable=1).codes == [Code.DRIVER_REPLACED]


def test_overlapping_runs_with_slow_watches_share_the_budget_and_the_work(simulate):
    sim = simulate(5)
    JobQueue(sim.world)
    sim.person.declare_driver(NEW)
    runs = [sim.start(max_parallel=4, max_unavailable=2, drain={"busy": "evict"}, lag=15) for _ in range(3)]
    assert max(count for run in runs for count in sim.observe(run, lambda: out(sim))) <= 2
    assert [sum(sim.deeds(run, name).drains for run in runs) for name in sim.world.machines] == [1] * 5
    sim.require_converged()


def test_a_run_waits_four_hours_for_another_that_has_its_node_or_its_slot(sim):
    Job(sim[1])
    sim.start(nodes=["gpu-1"], mig_config=SEVENTHS, drain={"busy": "wait", "timeout": "10h"})
    sim.until(lambda: sim[1].phase is Phase.DRAINING)
    sim.person.declare_driver(NEW)
    run = sim.converge(nodes=["gpu-1", "gpu-2"], max_unavailable=3)
    assert run.codes == [Code.OTHER_RUN, Code.MAX_PARALLEL]
    assert 4 * HOUR < sim.queue.time < 5 * HOUR
    assert sim.phases == [Phase.DRAINING, None, None]


def test_a_closed_window_lets_a_node_finish_and_starts_no_other(sim):
    sim.person.declare_driver(NEW)
    run = sim.converge(start_within=5)
    assert run.codes == [Code.DRIVER_REPLACED, Code.WINDOW_CLOSED, Code.WINDOW_CLOSED]
    assert (sim.drivers, sim.cordons) == ([NEW, OLD, OLD], [False] * 3)


def claim_outlasts_its_lease(sim, delivers_late=True):
    """The first run counts the budget and loses the API server. The second takes the one free place meanwhile."""
    Job(sim[1]), Job(sim[2], seconds=300)
    sim.person.declare_driver(NEW)
    first = sim.start(nodes=["gpu-1"], max_unavailable=1, max_parallel=2, drain={"busy": "evict"})
    first.at_request("patch node", lambda: first.cut_off(80, delivers_late))
    sim.until(lambda: first.was_cut_off)
    second = sim.start(nodes=["gpu-2"], max_unavailable=1, max_parallel=2, drain={"busy": "wait"})
    sim.wait(120)
    return first, second


@pytest.mark.parametrize("delivers_late", [True, False])
def test_a_claim_that_outlasts_its_lease_evicts_nothing(sim, delivers_late):
    first, second = claim_outlasts_its_lease(sim, delivers_late)
    assert sim.phases == [None, Phase.DRAINING, None]
    assert sim[1].jobs
    sim.finish(first, second)
    assert first.codes == second.codes == [Code.DRIVER_REPLACED]


def test_an_outage_that_ends_a_run_is_reported_and_the_next_run_finishes(sim):
    sim.person.declare_driver(NEW)
    run = sim.start()
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    run.cut_off(600)
    sim.finish(run)
    assert run.error
    assert (run.status("gpu-1"), run.codes) == (Status.FAILED, [Code.API_ERROR, Code.RUN_STOPPED, Code.RUN_STOPPED])
    assert sim.converge().reasons("gpu-1") == {Code.CORDON_RESTORED, Code.RELEASED}
    sim.require_converged()


def test_a_run_that_comes_back_leaves_its_adopted_node_to_the_other_run(sim):
    sim.person.declare_driver(NEW)
    Job(sim[1], seconds=200)
    first = sim.start(nodes=["gpu-1"], drain={"busy": "wait"})
    sim.wait(5)
    first.cut_off(90)
    second = sim.start(nodes=["gpu-1"], drain={"busy": "wait"})
    sim.finish(first, second)
    assert first.codes == [Code.OTHER_RUN]
    assert Code.DRIVER_REPLACED in second.reasons("gpu-1")
