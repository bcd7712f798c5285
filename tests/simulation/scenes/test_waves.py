"""`waves` and `soak`."""

from plugins.module_utils._common.codes import Code
from tests.simulation.gangs import Gang
from tests.simulation.promises.busy import RACK
from tests.simulation.simulation import HOUR
from tests.simulation.world import NEW

WAVES = {"waves": [1, "50%", "100%"], "soak": "12h", "max_parallel": 6, "max_unavailable": 6}


def test_each_wave_soaks_across_runs_and_the_last_run_leaves_nothing_stored(simulate):
    sim = simulate(6)
    sim.person.declare_driver(NEW)
    for hours, done in ((0, 1), (11, 1), (2, 3), (11, 3)):
        sim.wait(hours * HOUR)
        assert (sim.converge(**WAVES).codes.count(Code.SOAKING), sim.drivers.count(NEW)) == (6 - done, done)
    sim.wait(2 * HOUR)
    sim.converge(**WAVES)
    sim.require_converged()
    assert sim.world.progress == []


def test_a_run_waits_for_a_short_soak_or_within_its_window(simulate):
    for options in ({"soak": "4m"}, {"soak": "2h", "start_within": "3h"}):
        sim = simulate(3)
        sim.person.declare_driver(NEW)
        sim.converge(**options)
        sim.require_converged()


def test_overlapping_runs_share_a_wave(simulate):
    sim = simulate(6)
    sim.person.declare_driver(NEW)
    sim.finish(*(sim.start(**WAVES | {"waves": [3]}, lag=lag) for lag in (0.1, 5)))
    assert sim.drivers.count(NEW) == 3


def test_a_node_that_breaks_while_it_soaks_stops_the_goal_until_it_works_again(simulate):
    sim = simulate(3)
    sim.person.declare_driver(NEW)
    sim.converge(**WAVES)
    sim[1].label({"nvidia.com/gpu.deploy.device-plugin": "false"}, "a fault")
    sim.wait(13 * HOUR)
    assert sim.converge(**WAVES).codes == [Code.SOAK_FAILED, Code.GOAL_STOPPED, Code.GOAL_STOPPED]
    assert sim.converge(**WAVES).codes[1:] == [Code.GOAL_STOPPED] * 2
    sim[1].label({"nvidia.com/gpu.deploy.device-plugin": "true"}, "a person")
    sim.wait(300)
    assert sim.converge(**WAVES).codes == [None, Code.DRIVER_REPLACED, Code.SOAKING]


def test_no_more_nodes_are_reserved_than_the_wave_has_places(simulate):
    sim = simulate(6)
    for machine in sim.machines[1:]:
        Gang(machine.name, [machine])
    sim.person.declare_driver(NEW)
    options = {**WAVES, "drain": {"busy": "reserve"}}
    assert sim.converge(**options).codes[1:] == [Code.SOAKING] * 5
    sim.wait(13 * HOUR)
    assert sim.converge(**options).codes[1:] == [*[Code.RESERVED] * 2, *[Code.SOAKING] * 3]


def test_a_wave_never_splits_a_rack(simulate):
    sim = simulate([{"rack": rack} for rack in "aabb"])
    sim.person.declare_driver(NEW)
    assert sim.converge(**WAVES, batch_by=RACK).codes == [*[Code.DRIVER_REPLACED] * 2, *[Code.SOAKING] * 2]


def test_a_canary_that_is_held_does_not_soak(simulate):
    sim = simulate(3)
    sim.person.declare_driver(NEW)
    sim.converge(**WAVES | {"waves": [1]})
    sim.person.hold(sim[1])
    sim.wait(13 * HOUR)
    assert sim.converge(**WAVES | {"waves": [1]}).codes[1:] == [Code.DRIVER_REPLACED, Code.SOAKING]
