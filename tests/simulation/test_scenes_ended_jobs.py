"""While a run changes the nodes of one ended job, they displace no reservation."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._rollout.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.gangs import Gang, GangQueue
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


def lifted(sim, run):
    return [each.name for each in sim.machines if Code.RESERVATION_LIFTED in run.reasons(each.name)]


@pytest.mark.parametrize("size", [2, 5])
def test_the_job_is_done_in_parts_that_fit_the_budget_before_the_queue_can_refill_a_node(simulate, size):
    sim, (job,) = reserved_fleet(simulate, size)
    GangQueue(sim.world, seconds=(1e6, 1e6))
    job.end()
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
