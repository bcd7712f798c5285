"""Whose cordon and whose marks a node has after a run, and what happens when others lift ours."""

from plugins.module_utils._common.codes import Code
from plugins.module_utils._rollout.stored.record import ANNOTATION, Phase
from tests.simulation.actors import DO_NOT_DISRUPT, PERSON, Uncordoner
from tests.simulation.jobs import Job
from tests.simulation.world import NEW, OLD


def roll_over_a_persons_marks(sim):
    sim.person.cordon(sim[1])
    sim.person.protect(sim[1])
    sim.person.declare_driver(NEW)
    return sim.converge(max_unavailable=2)


def test_a_persons_cordon_and_annotation_outlast_our_work_and_the_driver_manager(sim):
    assert roll_over_a_persons_marks(sim).codes == [Code.DRIVER_REPLACED] * 3
    assert sim.cordons == [True, False, False]
    assert [machine.node.annotations for machine in sim.machines] == [{DO_NOT_DISRUPT[0]: "true"}, {}, {}]


def test_a_cordon_that_its_owner_lifts_during_our_drain_does_not_come_back(sim):
    Job(sim[1], seconds=60)
    sim.person.cordon(sim[1])
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"], drain={"busy": "wait"})
    sim.wait(30)
    sim.person.uncordon(sim[1])
    sim.wait(5)
    assert sim[1].node.cordoned
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED]
    assert sim[1].is_open


def test_a_held_nodes_cordon_is_restored_by_the_next_run(sim):
    sim.person.hold(sim[1])
    sim.person.uncordon(sim[1])
    assert not sim[1].is_open  # the hold's taint keeps pods off meanwhile
    assert sim.converge().codes == [Code.CORDON_RESTORED, None, None]
    assert (sim[1].phase, sim[1].node.cordoned) == (Phase.HELD, True)


def tool_keeps_uncordoning_a_held_node(sim):
    sim.person.hold(sim[1])
    sim.person.uncordon(sim[1])
    tool = Uncordoner(sim[1], within=(0, 0.001))
    return tool, sim.converge()


def test_a_run_gives_up_on_a_held_node_that_a_tool_keeps_uncordoning(sim):
    tool, run = tool_keeps_uncordoning_a_held_node(sim)
    assert run.codes == [Code.CORDON_LIFTED, None, None]
    assert 1 < tool.lifted < 10


def test_a_node_that_a_tool_keeps_uncordoning_is_not_drained(sim):
    Job(sim[1])
    Uncordoner(sim[1])
    sim.person.declare_driver(NEW)
    assert sim.converge(nodes=["gpu-1"], drain={"busy": "wait"}).codes == [Code.CORDON_LIFTED]
    assert (sim[1].driver, sim[1].node.annotations) == (OLD, {})


def test_a_changed_node_is_finished_although_a_tool_keeps_uncordoning_it(sim):
    sim.person.declare_driver(NEW)
    run = sim.start(nodes=["gpu-1"])
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    tool = Uncordoner(sim[1])
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED]
    assert 5 < tool.lifted < 30


def test_marks_that_outlast_their_record_are_removed(sim):
    sim.person.protect(sim[1])
    sim.person.hold(sim[1])
    sim[1].patch({"metadata": {"annotations": {ANNOTATION: None}}, "spec": {"unschedulable": False}}, PERSON)
    assert sim.converge().codes == [Code.MARKS_REMOVED, None, None]
    assert (sim[1].is_open, sim[1].node.annotations) == (True, {DO_NOT_DISRUPT[0]: "true"})
