"""Pauses, holds, other tools and changes of mind, before a visit and in the midst of one."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.jobs import Job
from tests.simulation.objects import SEVENTHS, WHOLE
from tests.simulation.operands import Fault
from tests.simulation.world import BAD, NEW, NEWER, OLD

REASONS_TO_STOP = {
    "node-paused": (Code.PAUSED, lambda sim, run: sim.person.pause(sim[1])),
    "cluster-paused": (Code.PAUSED, lambda sim, run: sim.person.pause_cluster()),
    "held": (Code.ON_HOLD, lambda sim, run: sim.person.hold(sim[1])),
    "kured": (Code.OTHER_TOOL, lambda sim, run: sim.kured.mark(sim[1])),
    "playbook-stopped": (Code.RUN_STOPPED, lambda sim, run: run.stop()),
}
WITHDRAWN = Code.GOAL_CHANGED, lambda sim, run: sim.person.declare_driver(OLD)


def interrupt_a_wait(sim, interruption):
    """A node is cordoned behind a job. The interruption comes five seconds before that job ends."""
    job = Job(sim[1])
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], drain={"busy": "wait"})
    sim.wait(60)
    assert sim[1].phase is Phase.DRAINING
    interruption(sim, run)
    sim.wait(5)
    job.end()
    return sim.finish(run)


@pytest.mark.parametrize(
    ("code", "interruption"), [*REASONS_TO_STOP.values(), WITHDRAWN], ids=[*REASONS_TO_STOP, "withdrawn"]
)
def test_a_waiting_node_is_given_back_untouched(sim, code, interruption):
    pods = dict(sim[1].pods)
    assert interrupt_a_wait(sim, interruption).codes == [code]
    assert sim[1].pods == pods
    assert (sim[1].phase, sim[1].node.cordoned) == ((Phase.HELD, True) if code is Code.ON_HOLD else (None, False))


@pytest.mark.parametrize(("code", "interruption"), REASONS_TO_STOP.values(), ids=REASONS_TO_STOP)
def test_a_changed_node_gets_no_further_action_and_is_verified(sim, code, interruption):
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], mig_config=SEVENTHS)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    interruption(sim, run)
    sim.queue.after(200, lambda: sim.kured.unmark(sim[1]))
    sim.finish(run)
    goes_on = code is Code.OTHER_TOOL  # the verifier waits for the tool, and then nothing is in the way
    assert run.reasons("gpu-1") == {Code.DRIVER_REPLACED, Code.MIG_APPLIED if goes_on else code}
    assert (sim[1].works, sim[1].layout) == (True, SEVENTHS if goes_on else WHOLE)
    assert sim[1].node.cordoned is (code is Code.ON_HOLD)


def test_a_paused_a_held_and_a_marked_node_get_no_write(sim):
    sim.person.pause(sim[1])
    sim.person.hold(sim[2])
    sim.kured.mark(sim[3])
    nodes = [machine.node for machine in sim.machines]
    sim.person.declare_driver(NEW)
    assert sim.converge(max_unavailable=3).codes == [Code.PAUSED, Code.ON_HOLD, Code.OTHER_TOOL]
    assert [machine.node for machine in sim.machines] == nodes


def test_a_held_node_that_the_task_names_is_changed_and_stays_held(sim):
    sim.person.hold(sim[1])
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"], named=True).codes == [Code.DRIVER_REPLACED]
    assert (sim[1].driver, sim[1].phase, sim[1].is_open) == (NEW, Phase.HELD, False)


def test_a_stopped_playbook_takes_no_other_node(sim):
    sim.person.declare_driver(NEW)
    run = sim.start()
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    run.stop()
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED, Code.RUN_STOPPED, Code.RUN_STOPPED]
    assert (sim.drivers, sim.cordons) == ([NEW, OLD, OLD], [False] * 3)


def test_a_playbook_that_stops_while_a_write_awaits_a_slow_watch_begins_no_further_action(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], lag=20)
    sim.until(lambda: sim[1].driver is None)
    sim.person.declare_driver(NEWER)
    sim.until(lambda: sim[1].works)
    run.at_request("create the claim lease", run.stop)
    assert sim.finish(run).reasons("gpu-1") == {Code.DRIVER_REPLACED, Code.RUN_STOPPED}
    assert (sim[1].driver, sim[1].is_open) == (NEW, True)


def bad_version_replaces_the_goal_during_a_drain(sim):
    spoil(sim.world, BAD, Fault.CRASHES)
    return interrupt_a_wait(sim, lambda sim, run: sim.person.declare_driver(BAD))


def test_a_version_that_replaces_the_goal_during_a_drain_is_planned_afresh(sim):
    run = bad_version_replaces_the_goal_during_a_drain(sim)
    assert run.reasons("gpu-1") == {Code.GOAL_CHANGED, Code.ACTION_FAILED}
    assert sim.converge(max_unavailable=3).codes == [Code.FAILED_EARLIER, Code.GOAL_STOPPED, Code.GOAL_STOPPED]


def failed_node_works_again(sim):
    """The node fails only because its limit is too short for the build."""
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"], node_timeout=15).status("gpu-1") is Status.FAILED
    sim.until(lambda: sim[1].works)
    sim.person.cordon(sim[1])


@pytest.mark.parametrize("reason", ["node-paused", "cluster-paused", "kured"])
def test_a_failed_node_that_works_again_is_not_released_under_a_pause_or_another_tool(sim, reason):
    code, interruption = REASONS_TO_STOP[reason]
    failed_node_works_again(sim)
    interruption(sim, None)
    assert sim.converge(nodes=["gpu-1"]).codes == [code]
    assert (sim[1].phase, sim[1].node.cordoned) == (Phase.FAILED, True)


def test_a_failed_node_that_works_again_is_released_and_its_goal_goes_on(sim):
    failed_node_works_again(sim)
    assert sim.converge().codes == [Code.RELEASED, Code.DRIVER_REPLACED, Code.DRIVER_REPLACED]
    sim.require_converged()


def test_a_failed_node_is_not_released_on_a_status_from_before_its_reboot(sim):
    failed_node_works_again(sim)
    sim[1].operands.reboot()
    run = sim.start(nodes=["gpu-1"])
    assert (None, False) not in sim.observe(run, lambda: (sim[1].phase, sim[1].works))
    assert sim[1].phase is Phase.FAILED


def test_a_dead_runs_cordon_stays_while_another_tool_is_at_work(sim):
    Job(sim[1])
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], drain={"busy": "wait"})
    sim.until(lambda: sim[1].phase is Phase.DRAINING)
    run.kill()
    sim.wait(100)
    sim.kured.mark(sim[1])
    assert (sim.converge(nodes=["gpu-1"]).codes, sim[1].node.cordoned) == ([Code.OTHER_TOOL], True)


def test_an_option_that_is_undecided_holds_up_only_the_actions_that_depend_on_it(sim):
    sim[1].operands.break_toolkit()
    run = sim.converge(nodes=["gpu-1"], undecided=("mig_method", "waves"))
    assert run.codes == [Code.TOOLKIT_RESTARTED]
