"""Faults that appear on a node that we have closed, and whose signs a restart of the device plugin then hides."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._common.times import DAY
from plugins.module_utils._rollout.goals import HOLD
from plugins.module_utils._rollout.stored.record import QUARANTINE as QUARANTINE_HOLD
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.gpus import BY_NOTHING, BY_REBOOT, BY_RESET
from tests.simulation.jobs import Job
from tests.simulation.objects import PLUGIN
from tests.simulation.scenes.test_hardware import QUARANTINE, REBOOTING, REPAIR, TEST, remedies
from tests.simulation.world import NEW, OLD


def hide_fault(sim):
    sim[1].operands.delete(sim[1].pods[PLUGIN])
    sim.wait(200)


def fail_beside_a_job(sim, **options):
    """Break gpu-1 while a driver's rollout waits for its job, and then end that job."""
    job = Job(sim[1])
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], **options)
    sim.wait(100)
    sim[1].gpus.fail(79, BY_REBOOT)
    sim.wait(30)
    is_open = sim[1].is_open
    job.end()
    return sim.finish(run), is_open


@pytest.mark.parametrize("waiting", [{"drain": {"busy": "wait"}}, {"drain": {"busy": "reserve"}, "start_within": 900}])
def test_a_fault_that_appears_while_a_rollout_waits_is_quarantined_before_the_driver_hides_it(sim, waiting):
    run, was_open = fail_beside_a_job(sim, **QUARANTINE, **waiting)
    assert Code.QUARANTINED in run.reasons("gpu-1")
    assert 'quarantined for a GPU fault: "Its device plugin' in run.outcome.nodes["gpu-1"].reason
    assert (was_open, sim[1].driver, sim[1].record.is_quarantined) == (False, OLD, True)
    hide_fault(sim)
    sim.converge(**REBOOTING)
    assert remedies(sim[1]) == (0, 1)
    sim.require_converged()


def test_a_fault_that_is_only_reported_still_stops_the_drain(sim):
    run, _ = fail_beside_a_job(sim, drain={"busy": "wait"})
    assert Code.FAULT_APPEARED in run.reasons("gpu-1")
    assert (run.code("gpu-1"), sim[1].driver, sim[1].record) == (Code.NODE_UNHEALTHY, OLD, None)


def test_a_fault_that_appears_before_a_nodes_turn_is_repaired_by_the_same_run(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**REBOOTING)
    sim.wait(20)
    sim[3].gpus.fail(79, BY_REBOOT)
    assert Code.GPU_REPAIRED in sim.finish(run).reasons("gpu-3")
    sim.require_converged()


@pytest.mark.parametrize("first", [QUARANTINE, {}])
def test_a_fault_that_fails_a_verification_outlasts_its_signs(sim, first):
    sim.person.declare_driver(NEW)
    run = sim.start(**first, nodes=["gpu-1"])
    sim.until(lambda: sim[1].driver == NEW and sim[1].is_ready(PLUGIN))
    sim[1].gpus.fail(79, BY_REBOOT)
    assert sim.finish(run).status("gpu-1") is Status.FAILED
    if not first:
        sim.converge(**QUARANTINE, nodes=["gpu-1"])
    hide_fault(sim)
    sim.converge(**QUARANTINE, nodes=["gpu-1"])
    assert not sim[1].is_open
    sim.converge(**REBOOTING)
    assert remedies(sim[1]) == (0, 1)
    sim.require_converged()


def test_a_restart_of_the_plugin_during_the_verification_releases_no_faulty_node(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**QUARANTINE, nodes=["gpu-1"])
    sim.until(lambda: sim[1].driver == NEW and sim[1].is_ready(PLUGIN))
    sim[1].gpus.fail(79, BY_REBOOT)
    sim.wait(10)
    hide_fault(sim)
    assert (sim.finish(run).code("gpu-1"), sim[1].record.is_quarantined) == (Code.NOT_VERIFIED, True)


def test_a_fault_under_a_hold_is_stored_whatever_the_limit_and_keeps_the_node_out(sim):
    sim.drain("gpu-1")
    sim[1].gpus.fail(79, BY_REBOOT)
    sim.converge(**REBOOTING, max_quarantined=0)
    assert (sim[1].record.holds, remedies(sim[1])) == (("maintenance", QUARANTINE_HOLD), (0, 0))
    hide_fault(sim)
    assert (sim.give_back("gpu-1").codes, sim[1].is_open) == ([Code.NOT_VERIFIED], False)


@pytest.mark.parametrize("way_on", ["a reboot", "a test", "no verification"])
def test_uncordon_ends_no_quarantine_after_a_mere_restart_of_the_plugin(sim, way_on):
    sim[1].gpus.fail(79, BY_REBOOT)
    sim.converge(**QUARANTINE)
    hide_fault(sim)
    refusal = sim.give_back("gpu-1").outcome.nodes["gpu-1"]
    assert (refusal.status, sim[1].is_open) == (Status.FAILED, False)
    assert all(text in refusal.reason for text in ("Xid 79", "acceptance_test", "verify: false"))
    if way_on == "a reboot":
        sim[1].operands.reboot()
        sim.wait(900)
    sim[1].gpus.cured_by = None
    options = {"a test": TEST, "no verification": {"verify": False}}.get(way_on, {})
    assert (sim.give_back("gpu-1", **options).codes, sim[1].is_open) == ([Code.RELEASED], True)


def test_no_repair_returns_a_node_unasked_that_has_failed_a_persons_test(sim):
    sim[1].gpus.fail(79, BY_NOTHING)
    sim.converge(**QUARANTINE)
    sim[1].operands.reboot()
    sim.wait(900)
    assert sim.give_back("gpu-1", **TEST).codes == [Code.TEST_FAILED]
    sim[1].gpus.cured_by = None
    for options in ({}, TEST):
        assert sim.converge(**REPAIR, **options).code("gpu-1") is Code.FAILED_EARLIER
    assert (sim[1].gpus.tests, sim[1].is_open) == (1, False)
    assert sim.converge(**REPAIR, **TEST, retry_failed=True).code("gpu-1") is Code.GPU_REPAIRED


def test_a_failed_test_leaves_an_untreated_fault_to_a_repair_that_tests_again(sim):
    sim[1].gpus.fail(119, BY_RESET)
    sim.converge(**QUARANTINE)
    hide_fault(sim)
    assert sim.give_back("gpu-1", **TEST).codes == [Code.TEST_FAILED]
    assert sim.converge(**REPAIR).code("gpu-1") is Code.FAILED_EARLIER
    assert (sim.converge(**REPAIR, **TEST).code("gpu-1"), sim[1].gpus.tests) == (Code.GPU_REPAIRED, 2)


@pytest.mark.parametrize(("cured_by", "code"), [(BY_REBOOT, Code.GPU_REPAIRED), (BY_NOTHING, Code.TEST_FAILED)])
def test_a_reboot_follows_a_reset_whose_failure_only_the_test_shows(sim, cured_by, code):
    sim[1].gpus.fail(119, cured_by)
    assert sim.converge(**REBOOTING, **TEST).code("gpu-1") is code
    sim.converge(**REBOOTING, **TEST)
    assert (remedies(sim[1]), sim[1].gpus.tests, sim[1].is_open) == ((1, 1), 2, cured_by == BY_REBOOT)


def test_a_reservation_for_maintenance_outlasts_a_quarantine(sim):
    job, reserving = Job(sim[1]), {"drain": {"busy": "reserve"}}
    sim.drain("gpu-1", **reserving)
    sim[1].gpus.fail(119, BY_RESET)
    sim.converge(**REPAIR)
    job.end()
    assert Code.GPU_REPAIRED in sim.converge(**REPAIR).reasons("gpu-1")
    assert (sim[1].phase, sim[1].record.work, sim.converge(**REPAIR).code("gpu-1")) == (
        Phase.RESERVED,
        HOLD,
        Code.RESERVED,
    )
    assert sim.drain("gpu-1", **reserving).codes == [Code.HELD]
    assert (sim.give_back("gpu-1").codes, sim[1].record) == ([Code.RELEASED], None)


@pytest.mark.parametrize("options", [{}, TEST])
def test_an_applications_xid_costs_a_nodes_jobs_twice_a_week_at_most(sim, options):
    jobs, evicting = [], {**REBOOTING, **options, "drain": {"busy": "evict"}}
    for expected in (Code.GPU_REPAIRED, Code.GPU_REPAIRED, Code.FAULT_RECURRING):
        jobs.append(Job(sim[1]))
        sim[1].gpus.fail(94, None)
        assert sim.converge(**evicting).code("gpu-1") is expected
    assert [job.was_evicted for job in jobs] == [True, True, False]
    resets = sim[1].gpus.resets
    sim[1].gpus.fail(119, BY_RESET)
    assert (sim.converge(**evicting).code("gpu-1"), remedies(sim[1])) == (Code.GPU_REPAIRED, (resets + 1, 0))
    sim.wait(7 * DAY)
    sim[1].gpus.fail(94, None)
    assert sim.converge(**evicting).code("gpu-1") is Code.GPU_REPAIRED
