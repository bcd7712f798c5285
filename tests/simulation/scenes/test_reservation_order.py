"""Which busy nodes are reserved first, and which are given back first."""

import pytest

from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.gangs import Gang
from tests.simulation.simulation import HOUR
from tests.simulation.world import NEW

ALL = {"drain": {"busy": "reserve"}, "max_reserved": "100%"}


def reserved(sim):
    return [number for number, phase in enumerate(sim.phases, 1) if phase is Phase.RESERVED]


def canary_on_second_node(sim, **options):
    """Fill the nodes, the second last, and reserve that one. Return the jobs by the numbers of their nodes."""
    jobs = {}
    for number in (1, 3, 2):
        jobs[number] = Gang(f"job-{number}", [sim[number]])
        sim.wait(HOUR)
    sim.person.declare_driver(NEW)
    sim.converge(**options)
    assert reserved(sim) == [2]
    return jobs


@pytest.mark.parametrize(
    ("hours", "renewed", "drain", "expected"),
    [(5, 3, {}, 3), (1, 3, {}, 2), (5, 1, {}, 2), (5, 3, {"evict_after": "48h"}, 2)],
    ids=["much younger", "a little younger", "earlier by name", "with evict_after"],
)
def test_the_canary_moves_to_a_much_younger_job_on_a_later_node(sim, hours, renewed, drain, expected):
    options = ALL | {"drain": {"busy": "reserve", **drain}}
    jobs = canary_on_second_node(sim, **options)
    sim.wait(hours * HOUR)
    jobs[renewed].end()
    Gang("young", [sim[renewed]])
    for _ in range(2):
        sim.converge(**options)
        assert reserved(sim) == [expected]


def test_a_shared_node_counts_for_what_it_will_idle_on_average(simulate):
    sim = simulate(6)
    for machine in sim.machines[1:]:
        Gang(f"{machine.name}-a", [machine], gpus=1), Gang(f"{machine.name}-b", [machine], gpus=1)
    sim.person.declare_driver(NEW)
    sim.converge(**ALL, max_unavailable=1)
    assert len(reserved(sim)) == 4  # each idles nothing now, and half of its GPUs in the end
