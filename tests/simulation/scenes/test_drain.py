"""Waiting for jobs, evicting them, and nodes that go away meanwhile."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.jobs import Job, JobQueue
from tests.simulation.objects import SEVENTHS
from tests.simulation.runs import Drain
from tests.simulation.simulation import HOUR
from tests.simulation.world import BAD, NEW, OLD


@pytest.mark.parametrize("busy", ["skip", "wait"])
def test_a_job_that_does_not_end_keeps_its_node_and_stops_no_other(sim, busy):
    job = Job(sim[1])
    sim.person.declare_driver(NEW)
    assert sim.converge(drain={"busy": busy}).codes == [Code.BUSY, Code.DRIVER_REPLACED, Code.DRIVER_REPLACED]
    assert (job.is_running, sim[1].driver, sim[1].is_open) == (True, OLD, True)


def test_waiting_gets_through_a_fleet_that_is_never_idle_with_no_eviction(sim):
    JobQueue(sim.world, seconds=(HOUR, 2 * HOUR))
    sim.wait(10)
    sim.person.declare_driver(NEW)
    run = sim.converge(drain={"busy": "wait", "timeout": "3h"})
    assert [run.reasons(name) for name in run.settings] == [{Code.DRIVER_REPLACED}] * 3


@pytest.mark.parametrize("method", ["label", "exec"])
def test_a_driver_and_a_layout_take_one_drain(sim, method):
    JobQueue(sim.world, seconds=(HOUR, HOUR))
    sim.wait(10)
    sim.person.declare_driver(NEW)
    run = sim.converge(mig_config=SEVENTHS, mig_method=method, drain={"busy": "evict"})
    for name in run.settings:
        assert run.reasons(name) == {Code.DRIVER_REPLACED, Code.MIG_APPLIED, Code.PODS_EVICTED}
        assert (sim.deeds(run, name).drains, sim.deeds(run, name).evicted) == (1, 1)
    sim.require_converged(SEVENTHS)


def test_a_drain_that_times_out_gives_the_node_back_and_is_tried_again(sim):
    job, options = Job(sim[1], is_guarded=True), {"nodes": ["gpu-1"], "drain": {"busy": "evict", "timeout": 30}}
    sim.person.declare_driver(NEW)
    assert sim.converge(**options).codes == [Code.DRAIN_FAILED]
    assert (job.is_running, sim[1].is_open) == (True, True)
    job.is_guarded = False
    assert sim.converge(**options).codes == [Code.DRIVER_REPLACED]
    assert sim.world.failures == []


def test_a_failure_names_the_pods_that_were_evicted_for_it(sim):
    Job(sim[1])
    spoil(sim.world, BAD)
    sim.person.declare_driver(BAD)
    run = sim.converge(nodes=["gpu-1"], drain={"busy": "evict"})
    assert run.reasons("gpu-1") == {Code.ACTION_FAILED, Code.PODS_EVICTED}


@pytest.mark.parametrize(("registers_again", "code"), [(False, Code.NODE_DELETED), (True, Code.NODE_REPLACED)])
def test_a_node_that_goes_during_its_drain_is_not_reported_as_drained(sim, registers_again, code):
    Job(sim[1])
    run = sim.start(Drain, nodes=["gpu-1"], drain={"busy": "wait"})
    sim.wait(30)
    assert sim[1].phase is Phase.DRAINING
    sim.world.remove_node("gpu-1", "a person")
    if registers_again:
        sim.world.add_node("gpu-1")
    sim.finish(run)
    assert (run.status("gpu-1"), run.codes) == (Status.SKIPPED, [code])
    assert not any(sim.cordons)


def test_a_canary_that_goes_before_it_has_lost_anything_stops_nothing(sim):
    for machine in sim.machines:
        Job(machine, seconds=100)
    sim.person.declare_driver(NEW)
    run = sim.start(drain={"busy": "wait"})
    sim.wait(30)
    sim.world.remove_node("gpu-1", "its cloud")
    assert sim.finish(run).codes == [Code.NODE_DELETED, Code.DRIVER_REPLACED, Code.DRIVER_REPLACED]
