"""Runs that die, and nodes that need a repair."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._gpu.mig.applied import recorded_layout
from plugins.module_utils._rollout.planning.plan import MOST_ATTEMPTS
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.jobs import Job
from tests.simulation.objects import GFD, PLUGIN, SEVENTHS, THIRDS, VALIDATOR
from tests.simulation.world import NEW, OLD


def kill_in(sim, phase, **options):
    run = sim.start(nodes=["gpu-1"], **options)
    sim.until(lambda: sim[1].phase is phase and sim[1].record.run == run.id)
    run.kill()


@pytest.mark.parametrize(
    ("phase", "reasons"),
    [
        (Phase.DRAINING, {Code.RELEASED, Code.DRIVER_REPLACED}),
        (Phase.APPLYING, {Code.DRIVER_REPLACED}),
        (Phase.VERIFYING, {Code.RELEASED}),
    ],
)
def test_the_next_run_waits_for_a_dead_runs_lease_and_finishes_its_node(sim, phase, reasons):
    sim.person.declare_driver(NEW)
    kill_in(sim, phase)
    assert sim.converge().reasons("gpu-1") - {Code.CORDON_RESTORED} == reasons
    sim.require_converged()


def test_an_adopted_node_gets_its_mig_note(sim):
    kill_in(sim, Phase.VERIFYING, mig_config=SEVENTHS)
    assert sim.converge(nodes=["gpu-1"], mig_config=SEVENTHS).codes == [Code.RELEASED]
    assert recorded_layout(sim[1].node) == ["1g.10gb=7"] * 2


def test_evictions_from_an_adopted_node_are_named_although_no_action_followed(sim):
    sim.person.declare_driver(NEW)
    kill_in(sim, Phase.VERIFYING)
    sim.until(lambda: sim[1].driver is None)
    Job(sim[1]), Job(sim[1], is_guarded=True)  # they land while the driver manager has the cordon off
    run = sim.converge(nodes=["gpu-1"], mig_config=SEVENTHS, drain={"busy": "evict", "timeout": 20}, node_timeout=900)
    assert run.reasons("gpu-1") >= {Code.RELEASED, Code.DRAIN_FAILED, Code.PODS_EVICTED}


def test_operands_that_a_dead_run_paused_are_resumed(sim):
    options = {"nodes": ["gpu-1"], "mig_config": SEVENTHS, "mig_method": "exec"}
    run = sim.start(**options)
    sim.until(lambda: PLUGIN not in sim[1].pods)
    run.kill()
    assert Code.OPERANDS_RESUMED in sim.converge(**options).reasons("gpu-1")
    assert (sim[1].works, sim[1].layout, sim[1].is_open) == (True, SEVENTHS, True)


def test_a_node_on_which_run_after_run_dies_counts_as_failed(sim):
    sim.person.declare_driver(NEW)
    for _ in range(MOST_ATTEMPTS):
        kill_in(sim, Phase.APPLYING)
    run = sim.converge(max_unavailable=3)
    assert run.reasons("gpu-1") == {Code.ACTION_FAILED, Code.FAILED_EARLIER}
    assert (run.codes[1:], sim.drivers) == ([Code.GOAL_STOPPED] * 2, [OLD] * 3)


def test_a_stale_toolkit_is_restarted_and_the_driver_left_alone(sim):
    driver = sim[1].pods["driver"]
    sim[1].operands.break_toolkit()
    assert sim.converge().codes == [Code.TOOLKIT_RESTARTED, None, None]
    assert sim[1].pods["driver"] == driver
    sim.require_converged()


def test_a_failed_node_with_a_stale_toolkit_is_repaired_although_its_driver_is_outdated(sim):
    run = sim.start(nodes=["gpu-1"], mig_config=SEVENTHS)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    sim[1].operands.break_toolkit()
    assert sim.finish(run).codes == [Code.NOT_VERIFIED]
    sim.person.declare_driver(NEW)
    assert sim.converge(mig_config=SEVENTHS).reasons("gpu-1") == {Code.TOOLKIT_RESTARTED, Code.DRIVER_REPLACED}
    sim.require_converged(SEVENTHS)


def test_a_node_that_failed_for_its_driver_gets_the_layout_that_cures_it(sim):
    spoil(sim.world, THIRDS)
    sim.converge(nodes=["gpu-1"], mig_config=THIRDS)
    sim.wait(60)
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"], mig_config=SEVENTHS, node_timeout=10).status("gpu-1") is Status.FAILED
    sim.wait(300)
    assert (sim[1].record.work, sim[1].driver, sim[1].works) == ("driver", NEW, False)
    assert Code.MIG_APPLIED in sim.converge(mig_config=SEVENTHS).reasons("gpu-1")
    sim.require_converged(SEVENTHS)


def test_a_repair_a_driver_and_the_layout_that_cures_the_node_take_one_visit(sim):
    spoil(sim.world, THIRDS)
    sim[1].operands.sticking.add(PLUGIN)
    sim.converge(nodes=["gpu-1"], mig_config=THIRDS, max_deletions=0)
    sim.person.declare_driver(NEW)
    run = sim.converge(mig_config=SEVENTHS)
    assert run.reasons("gpu-1") == {Code.PODS_FORCE_DELETED, Code.DRIVER_REPLACED, Code.MIG_APPLIED}
    assert sim.deeds(run, "gpu-1").drains == 1


def test_a_node_that_is_down_is_skipped(sim):
    sim[1].operands.reboot()
    sim.until(lambda: not sim[1].node.ready)
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"]).codes == [Code.NODE_UNHEALTHY]
    assert sim[1].phase is None


def test_a_layout_waits_for_the_nodes_gpu_labels(sim):
    sim[1].operands.delete(sim[1].pods[GFD], force=True)
    assert sim.converge(nodes=["gpu-1"], mig_config=SEVENTHS).codes == [Code.LABELS_AWAITED]
    sim.wait(30)
    assert sim.converge(nodes=["gpu-1"], mig_config=SEVENTHS).codes == [Code.MIG_APPLIED]


def test_a_node_whose_pool_is_unknown_is_not_changed(sim):
    sim.person.declare_driver(NEW)
    assert sim.converge(undecided=("drain.extra_selector",)).codes == [Code.LABELS_AWAITED] * 3
    assert sim.drivers == [OLD] * 3


def leave_validators_stuck(sim, *numbers):
    for number in numbers:
        sim[number].operands.leave_terminating(VALIDATOR)
    sim.wait(200)


def test_stuck_pods_are_forced_within_one_allowance(sim):
    leave_validators_stuck(sim, 1, 2)
    assert sim.converge(max_deletions=1).codes == [Code.PODS_FORCE_DELETED, Code.MAX_DELETIONS, None]
    assert [machine.works for machine in sim.machines] == [True, False, True]


def test_a_stuck_pod_is_left_until_stuck_for_has_passed(sim):
    leave_validators_stuck(sim, 1)
    assert sim.converge(stuck_for=3600).codes == [Code.POD_NOT_FORCED, None, None]
    assert sim[1].pods[VALIDATOR].terminating


def roll_driver_past_a_stuck_pod(sim, pauses=False, **limits):
    """The validator sticks when the driver manager stops it, so the new driver cannot start."""
    sim[1].operands.sticking.add(VALIDATOR)
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], **limits)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    if pauses:
        sim.person.pause_cluster()
    return sim.finish(run)


def test_a_stuck_pod_that_blocks_a_new_driver_is_forced_and_reported(sim):
    run = roll_driver_past_a_stuck_pod(sim)
    assert run.reasons("gpu-1") == {Code.PODS_FORCE_DELETED, Code.DRIVER_REPLACED}
    assert run.deletions.used == 1


@pytest.mark.parametrize("limit", [{"max_deletions": 0}, {"stuck_for": 3600}, {"pauses": True}], ids=str)
def test_the_limits_on_forced_deletes_hold_on_a_claimed_node_too(sim, limit):
    assert roll_driver_past_a_stuck_pod(sim, **limit).reasons("gpu-1") == {Code.ACTION_FAILED}
    assert sim[1].pods[VALIDATOR].terminating
