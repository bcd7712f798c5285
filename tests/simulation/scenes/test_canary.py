"""Each goal starts on one node, and stays stopped if that node fails or is lost."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._rollout.goals import Goal
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import Autoscaler, spoil
from tests.simulation.jobs import Job
from tests.simulation.objects import A100, DRIVER, H100, SEVENTHS
from tests.simulation.operands import Fault
from tests.simulation.world import BAD, KERNELS, NEW, NEWER, OLD

WIDE = {"max_parallel": 4, "max_unavailable": "100%"}
STOPPED = [Code.GOAL_STOPPED] * 2


def declare_bad_driver(sim, fault=Fault.NO_IMAGE):
    spoil(sim.world, BAD, fault)
    sim.person.declare_driver(BAD)


@pytest.mark.parametrize("fault", Fault)
def test_a_bad_driver_breaks_one_node_and_a_good_one_mends_it(sim, fault):
    declare_bad_driver(sim, fault)
    assert sim.converge(**WIDE).codes == [Code.ACTION_FAILED, *STOPPED]
    assert sim.converge(**WIDE).codes == [Code.FAILED_EARLIER, *STOPPED]
    assert (sim.drivers, sim.phases, sim[1].node.cordoned) == ([None, OLD, OLD], [Phase.FAILED, None, None], True)
    sim.person.declare_driver(NEW)
    assert sim.converge(**WIDE).codes == [Code.DRIVER_REPLACED] * 3
    sim.require_converged()
    assert sim.world.failures == []


def test_a_bad_version_stops_every_daemonset(simulate):
    sim = simulate([{"kernel": kernel} for kernel in KERNELS * 2])
    declare_bad_driver(sim)
    assert sim.converge(**WIDE).codes == [Code.ACTION_FAILED, *[Code.GOAL_STOPPED] * 3]
    assert sim.drivers == [None, OLD, OLD, OLD]


def test_each_kernel_has_its_own_canary(simulate):
    sim = simulate([{"kernel": kernel} for kernel in (KERNELS[0], *[KERNELS[1]] * 3)])
    spoil(sim.world, BAD, Fault.CRASHES, on=lambda machine: machine.kernel == KERNELS[1])
    sim.person.declare_driver(BAD)
    assert sim.converge(**WIDE).codes == [Code.DRIVER_REPLACED, Code.ACTION_FAILED, *STOPPED]


def layout_fails_on_one_model(simulate):
    sim = simulate([{"product": product} for product in (A100, H100, H100, H100)])
    spoil(sim.world, SEVENTHS, on=lambda machine: machine.product == H100)
    return sim, sim.converge(mig_config=SEVENTHS, **WIDE)


def test_each_gpu_model_has_its_own_mig_canary(simulate):
    sim, run = layout_fails_on_one_model(simulate)
    assert run.codes == [Code.MIG_APPLIED, Code.ACTION_FAILED, *STOPPED]
    assert sim.cordons == [False, True, False, False]


def repair_ends_during_a_bad_drivers_trial(simulate):
    sim = simulate(4)
    sim[1].operands.break_toolkit()
    declare_bad_driver(sim, Fault.NEVER_READY)
    return sim, sim.converge(pools={"gpu-1": {"allow_driver_restart": False}}, **WIDE)


def test_a_repair_proves_no_driver(simulate):
    sim, run = repair_ends_during_a_bad_drivers_trial(simulate)
    assert run.reasons("gpu-1") == {Code.TOOLKIT_RESTARTED, Code.RESTART_NOT_ALLOWED}
    assert run.codes[1:] == [Code.ACTION_FAILED, *STOPPED]
    assert sim[1].works


def test_max_failures_lets_further_nodes_try_one_at_a_time(sim):
    declare_bad_driver(sim)
    run = sim.start(max_failures=1, **WIDE)
    assert max(sim.observe(run, lambda: sim.phases.count(Phase.VERIFYING))) == 1
    assert run.codes == [Code.ACTION_FAILED, Code.ACTION_FAILED, Code.GOAL_STOPPED]


def test_a_new_revision_of_a_failed_version_is_tried_only_on_the_failed_node(sim):
    declare_bad_driver(sim)
    sim.converge(**WIDE)
    sim.person.declare_driver(BAD, edit=1)
    assert sim.converge(**WIDE).codes[1:] == STOPPED
    assert sim.drivers == [None, OLD, OLD]


def test_the_stop_ends_when_a_new_revision_works_on_the_failed_node(sim):
    declare_bad_driver(sim, Fault.CRASHES)
    sim.converge(**WIDE)
    sim.world.faults.clear()
    sim.person.declare_driver(BAD, edit=1)
    assert sim.converge(**WIDE).codes == [Code.DRIVER_REPLACED] * 3


def test_a_failed_driver_that_is_still_installing_is_replaced_by_the_next_declared_one(sim):
    declare_bad_driver(sim, Fault.NEVER_READY)
    sim.converge(node_timeout="2m")
    sim.person.declare_driver(OLD)
    assert sim.converge(node_timeout="2m").codes == [Code.DRIVER_REPLACED, None, None]
    sim.require_converged()


def test_holding_the_failed_node_lets_another_try(sim):
    spoil(sim.world, NEW, Fault.CRASHES, on=lambda machine: machine.name == "gpu-1")
    sim.person.declare_driver(NEW)
    sim.converge(**WIDE)
    sim.person.hold(sim[1])
    assert sim.converge(**WIDE).codes == [Code.ON_HOLD, Code.DRIVER_REPLACED, Code.DRIVER_REPLACED]


def test_a_recovery_does_not_erase_the_stop_after_a_failed_drain(sim):
    options = {"drain": {"busy": "evict", "timeout": 20}}
    Job(sim[1], is_guarded=True)
    others = [Job(sim[2]), Job(sim[3])]
    sim.person.declare_driver(NEW)
    assert sim.converge(**options).codes == [Code.DRAIN_FAILED, *STOPPED]
    assert sim.converge(only_broken=True).codes == [None] * 3
    assert sim.converge(**options).codes[1:] == STOPPED
    assert all(job.is_running for job in others)


def run_dies_on_its_canary(sim):
    declare_bad_driver(sim, Fault.NEVER_READY)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    run.kill()
    sim.wait(60)


def test_a_dead_runs_canary_still_holds_its_goal(sim):
    run_dies_on_its_canary(sim)
    assert sim.converge(nodes=["gpu-2"], **WIDE).codes == [Code.CANARY]
    assert sim.converge(**WIDE).codes == [Code.NOT_VERIFIED, *STOPPED]
    assert sim.drivers == [None, OLD, OLD]


def autoscaler_watches_a_rollout(sim):
    """Only the canary is ever empty, and so only our marks keep it."""
    for machine in sim.machines:
        Job(machine)
    autoscaler = Autoscaler(sim.world, every=5)
    sim.person.declare_driver(NEW)
    return autoscaler, sim.converge(nodes=["gpu-1"], drain={"busy": "evict"})


def test_an_autoscaler_spares_a_node_until_it_is_released(sim):
    autoscaler, run = autoscaler_watches_a_rollout(sim)
    assert (run.codes, autoscaler.removed) == ([Code.DRIVER_REPLACED], [])
    sim.wait(20)
    assert autoscaler.removed == ["gpu-1"]


def canary_is_removed(sim, phase):
    """The autoscaler does not heed our marks, as when it replaces a node that has expired or turned unhealthy."""
    jobs = [Job(machine) for machine in sim.machines]
    declare_bad_driver(sim)
    run = sim.start(drain={"busy": "evict"}, **WIDE)
    sim.until(lambda: sim[1].phase is phase and jobs[0].was_evicted)
    sim.world.remove_node("gpu-1", "the autoscaler")
    return sim.finish(run)


@pytest.mark.parametrize("phase", [Phase.DRAINING, Phase.APPLYING, Phase.VERIFYING])
def test_a_canary_that_is_removed_stops_its_goal(sim, phase):
    run = canary_is_removed(sim, phase)
    assert (run.status("gpu-1"), run.codes) == (Status.FAILED, [Code.CANARY_LOST, *STOPPED])
    assert sim.converge(drain={"busy": "evict"}, **WIDE).codes == STOPPED
    assert sim.drivers == [OLD, OLD]
    assert not any(job.was_evicted for machine in sim.machines for job in machine.jobs)


def test_a_canary_that_lost_its_job_to_an_earlier_visit_of_the_run_is_not_excused(sim):
    job, *others = map(Job, sim.machines)
    sim.person.declare_driver(NEW)
    run = sim.start(drain={"busy": "evict"})
    sim.until(lambda: job.was_evicted)
    sim.person.declare_driver(NEWER)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    sim.world.remove_node("gpu-1", "its cloud")
    assert sim.finish(run).codes == [Code.CANARY_LOST, *STOPPED]
    assert Code.GOAL_CHANGED in run.reasons("gpu-1")
    assert not any(other.was_evicted for other in others)


def test_an_idle_canary_that_is_removed_is_excused_once(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**WIDE)
    for machine in sim.machines[:2]:
        sim.until(lambda machine=machine: machine.phase is Phase.VERIFYING)
        sim.world.remove_node(machine.name, "its cloud")
    assert sim.finish(run).codes == [Code.NODE_DELETED, Code.CANARY_LOST, Code.GOAL_STOPPED]


def test_another_tools_long_work_on_the_canary_is_no_failure_of_the_driver(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    sim.kured.mark(sim[1])
    assert (sim.finish(run).codes, sim.world.failures) == ([Code.OTHER_TOOL, Code.CANARY, Code.CANARY], [])
    sim.kured.unmark(sim[1])
    sim.converge(**WIDE)
    sim.require_converged()


def test_an_adopted_canary_that_is_removed_stops_its_goal(sim):
    run_dies_on_its_canary(sim)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].record.run == run.id)
    sim.wait(10)
    sim.world.remove_node("gpu-1", "the autoscaler")
    assert sim.finish(run).codes == [Code.CANARY_LOST, *STOPPED]


def test_a_failed_canary_stops_its_goal_after_it_is_removed(sim):
    declare_bad_driver(sim)
    sim.converge(**WIDE)
    sim.world.remove_node("gpu-1", "the autoscaler")
    assert sim.converge(**WIDE).codes == STOPPED


def test_a_node_that_is_removed_after_the_canary_stops_nothing(sim):
    sim.person.declare_driver(NEW)
    run = sim.start()
    sim.until(lambda: sim[2].phase is Phase.VERIFYING)
    sim.world.remove_node("gpu-2", "its cloud")
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED, Code.NODE_DELETED, Code.DRIVER_REPLACED]


def bad_version_is_declared_while_the_pod_is_replaced(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].pods[DRIVER].terminating)
    declare_bad_driver(sim)
    return sim.finish(run)


def test_a_node_is_the_canary_of_a_version_that_is_declared_while_its_pod_is_replaced(sim):
    assert bad_version_is_declared_while_the_pod_is_replaced(sim).codes == [Code.ACTION_FAILED, *STOPPED]
    assert [Goal.parse(failure.goal).target for failure in sim.world.failures] == [BAD]


def test_a_node_is_such_a_canary_even_if_its_run_has_died(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].pods[DRIVER].terminating)
    run.kill()
    declare_bad_driver(sim)
    sim.wait(60)
    assert sim.converge(nodes=["gpu-2"], **WIDE).codes == [Code.CANARY]


def test_no_node_starts_between_a_canarys_removal_and_the_end_of_its_action(sim):
    """The action runs beside the loop, and learns of the removal only when its command returns."""
    for machine in sim.machines:
        Job(machine)
    run = sim.start(mig_config=SEVENTHS, mig_method="exec", drain={"busy": "evict"}, **WIDE)
    run.at_request("exec", lambda: sim.queue.after(1, lambda: sim.world.remove_node("gpu-1", "its cloud")))
    assert sim.finish(run).codes == [Code.CANARY_LOST, *STOPPED]
    assert sim.deeds(run, "gpu-2").drains == 0


def test_a_version_that_is_declared_during_the_build_follows_it(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(**WIDE)
    sim.until(lambda: sim[1].driver is None)
    sim.person.declare_driver(NEWER)
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED] * 3
    assert (sim.drivers, sim.deeds(run, "gpu-1").drains) == ([NEWER] * 3, 1)
