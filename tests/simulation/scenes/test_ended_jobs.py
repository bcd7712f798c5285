"""While a run changes the nodes of one ended job, they displace no reservation."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.gangs import Gang, GangQueue
from tests.simulation.promises.busy import RACK
from tests.simulation.world import NEW

OPTIONS = {"drain": {"busy": "reserve"}, "max_reserved": "100%", "max_unavailable": 2}
DONE = Code.DRIVER_REPLACED


def reserved_fleet(simulate, *sizes):
    """Return a fleet and its jobs of these sizes. The first node is done, and the last is half used and reserved."""
    sim = simulate(sum(sizes) + 2)
    machines = iter(sim.machines[1:])
    jobs = [Gang(f"job-{number}", [next(machines) for _ in range(size)]) for number, size in enumerate(sizes)]
    Gang("small", [sim.machines[-1]], gpus=1)
    sim.person.declare_driver(NEW)
    assert sim.converge(**OPTIONS).codes == [DONE, *[Code.RESERVED] * (sum(sizes) + 1)]
    return sim, jobs


def end_and_refill(sim, *jobs):
    """End the jobs, and from now on give each open, idle node a job that outlasts the test."""
    GangQueue(sim.world, seconds=(1e6, 1e6))
    for job in jobs:
        job.end()


def lifted(sim, run):
    return [each.name for each in sim.machines if Code.RESERVATION_LIFTED in run.reasons(each.name)]


@pytest.mark.parametrize("size", [2, 5])
def test_the_job_is_done_in_parts_that_fit_the_budget_before_the_queue_can_refill_a_node(simulate, size):
    sim, (job,) = reserved_fleet(simulate, size)
    end_and_refill(sim, job)
    run = sim.start(**OPTIONS)
    taken = sim.observe(run, lambda: sum(phase not in (None, Phase.RESERVED) for phase in sim.phases))
    assert (max(taken), run.codes, lifted(sim, run)) == (2, [None, *[DONE] * size, Code.RESERVED], [])


def test_a_second_job_that_ends_counts_as_usual(simulate):
    sim, jobs = reserved_fleet(simulate, 3, 3)
    for job in jobs:
        job.end()
    run = sim.start(**OPTIONS)
    sim.until(lambda: Phase.VERIFYING in sim.phases)
    assert (sum(sim.cordons[1:4]), sum(sim.cordons[4:])) == (3, 2)
    assert sim.finish(run).codes[1:7] == [DONE] * 6


def test_no_node_with_idle_gpus_is_newly_reserved_meanwhile(simulate):
    sim, (job,) = reserved_fleet(simulate, 3)
    job.end()
    sim.give_back("gpu-5")
    run = sim.start(**OPTIONS)
    assert (3, True) not in sim.observe(run, lambda: (sum(sim.cordons[1:4]), sim.cordons[4]))
    assert run.codes[4] is Code.RESERVED


def test_the_later_parts_are_given_back_when_the_window_closes(simulate):
    sim, (job,) = reserved_fleet(simulate, 5)
    job.end()
    run = sim.converge(**OPTIONS, start_within=10)
    assert (run.codes.count(DONE), sum(sim.cordons) <= 2) == (2, True)


def test_the_later_parts_are_given_back_when_a_failed_node_keeps_its_room(simulate):
    sim, (job,) = reserved_fleet(simulate, 5)
    spoil(sim.world, NEW, on=lambda machine: machine.name in ("gpu-2", "gpu-3"))
    job.end()
    sim.converge(**OPTIONS, max_failures=2)
    assert sim.phases == [None, Phase.FAILED, Phase.FAILED, *[None] * 4]


def test_a_job_that_is_evicted_gets_its_room_from_the_reservations(simulate):
    sim, _ = reserved_fleet(simulate, 2)
    overdue = {"drain": {"busy": "reserve", "evict_after": "2020-01-01T00:00:00Z"}}
    run = sim.start(**OPTIONS, pools=dict.fromkeys(["gpu-2", "gpu-3"], overdue))
    sim.until(lambda: Phase.DRAINING in sim.phases)
    assert not sim.cordons[3]
    assert sim.finish(run).codes == [None, DONE, DONE, Code.RESERVED]


def test_a_job_that_is_the_canary_keeps_its_nodes(simulate):
    sim = simulate(5)
    job = Gang("train", sim.machines)
    sim.person.declare_driver(NEW)
    sim.converge(**OPTIONS)
    end_and_refill(sim, job)
    assert sim.converge(**OPTIONS).codes == [DONE] * 5


def test_a_job_keeps_its_nodes_while_a_smaller_one_has_max_parallel(simulate):
    sim, jobs = reserved_fleet(simulate, 1, 5)
    end_and_refill(sim, *jobs)
    assert sim.converge(**OPTIONS).codes[1:] == [*[DONE] * 6, Code.RESERVED]


def test_an_overlapping_run_lifts_nothing(simulate):
    sim, jobs = reserved_fleet(simulate, 5)
    end_and_refill(sim, *jobs)
    first = sim.start(**OPTIONS)
    sim.until(lambda: Phase.VERIFYING in sim.phases)
    second = sim.start(**OPTIONS)
    sim.finish(first, second)
    assert (sim.drivers[:6], lifted(sim, first), lifted(sim, second)) == ([NEW] * 6, [], [])


def test_a_job_keeps_its_nodes_although_some_were_shared_with_another(simulate):
    sim = simulate(8)
    parts = Gang("big", sim.machines[1:3], gpus=1), Gang("big", sim.machines[3:])
    side = Gang("a-side", sim.machines[1:3], gpus=1)
    sim.person.declare_driver(NEW)
    sim.converge(**OPTIONS)
    end_and_refill(sim, side, *parts)
    assert sim.converge(**OPTIONS).codes[1:] == [DONE] * 7


def test_jobs_that_shared_nodes_do_not_get_the_allowance_together(simulate):
    sim = simulate(9)
    nodes = sim.machines[1:]
    jobs = [Gang("c", nodes[:3]), Gang("c", [nodes[6]], gpus=1), Gang("b", nodes[3:6]), Gang("b", [nodes[7]], gpus=1)]
    jobs.append(Gang("a", nodes[6:], gpus=1))
    sim.person.declare_driver(NEW)
    sim.converge(**OPTIONS)
    for job in jobs:
        job.end()
    sim.start(**OPTIONS)
    sim.until(lambda: Phase.VERIFYING in sim.phases)
    assert sum(sim.cordons) == 4 + 2


def test_a_later_run_with_the_default_max_reserved_makes_room_as_usual(simulate):
    sim, (job,) = reserved_fleet(simulate, 2)
    job.end()
    run = sim.converge(drain={"busy": "reserve"}, max_unavailable=2)
    assert (run.codes[1:3], lifted(sim, run)) == ([DONE, DONE], ["gpu-4"])


def test_a_partly_reserved_rack_is_still_claimed_whole(simulate):
    sim = simulate([{}, {"rack": "a"}, {"rack": "a"}, *[{}] * 6])
    jobs = Gang("in-rack", sim.machines[1:3]), Gang("train", sim.machines[3:])
    pools = {name: {"batch_by": RACK} for name in ("gpu-2", "gpu-3")}
    options = OPTIONS | {"max_parallel": 2, "max_unavailable": 3, "pools": pools}
    sim.person.declare_driver(NEW)
    sim.converge(**options)
    for job in jobs:
        job.end()
    sim.give_back("gpu-3")
    assert sim.converge(**options).codes[1:] == [DONE] * 8


@pytest.mark.parametrize(("max_reserved", "exceeds_budget"), [("100%", True), (None, False)])
def test_the_plan_says_whether_a_large_jobs_nodes_will_stand_idle_beyond_the_budget(
    simulate, max_reserved, exceeds_budget
):
    sim = simulate(3)
    Gang("train", sim.machines)
    sim.person.declare_driver(NEW)
    (finding,) = sim.converge(**OPTIONS | {"max_reserved": max_reserved}).outcome.findings
    assert (finding.id, "beyond max_unavailable" in finding.message) == ("job-in-parts", exceeds_budget)
