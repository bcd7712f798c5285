"""Holding nodes for a person's work, and returning them to service."""

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._gpu.labels import MIG_STATE
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.jobs import Job
from tests.simulation.objects import PLUGIN, SEVENTHS, WHOLE
from tests.simulation.runs import Return
from tests.simulation.world import OLD


def return_just_after_a_reboot(sim):
    Job(sim[1])
    assert sim.drain("gpu-1", drain={"busy": "evict"}).reasons("gpu-1") == {Code.HELD, Code.PODS_EVICTED}
    sim[1].operands.reboot()
    return sim.give_back("gpu-1")


def test_a_return_waits_out_a_reboot_that_the_nodes_status_does_not_show_yet(sim):
    assert return_just_after_a_reboot(sim).codes == [Code.RELEASED]
    assert (sim[1].works, sim[1].is_open, sim[1].node.annotations) == (True, True, {})


def test_a_node_whose_driver_does_not_come_back_stays_held_unless_verify_is_off(sim):
    sim.drain("gpu-1")
    spoil(sim.world, OLD)
    sim[1].operands.reboot()
    run = sim.give_back("gpu-1")
    assert (run.status("gpu-1"), run.codes) == (Status.FAILED, [Code.NOT_VERIFIED])
    assert (sim[1].phase, sim[1].node.cordoned) == (Phase.HELD, True)
    assert sim.give_back("gpu-1", verify=False).codes == [Code.RELEASED]
    assert (sim[1].phase, sim[1].node.cordoned) == (None, False)


def test_a_hold_that_is_laid_during_a_return_stands(sim):
    sim.drain("gpu-1")
    run = sim.start(Return, nodes=["gpu-1"])
    sim.wait(2)
    sim.person.hold(sim[1], "smoke")
    sim.finish(run)
    assert (sim[1].record.holds, sim[1].is_open) == (("smoke",), False)


def test_restoring_one_nodes_layout_does_not_delay_the_other_nodes_cordon(simulate):
    sim = simulate([{"layout": SEVENTHS}, {}])
    sim.drain("gpu-1", "gpu-2", max_unavailable=2)
    sim[1].layout = WHOLE  # as after a reboot that its MIG manager did not notice
    sim[1].operands.delete(sim[1].pods[PLUGIN], force=True)
    sim[2].operands.leave_terminating(PLUGIN)
    run = sim.start(Return, nodes=["gpu-1", "gpu-2"], max_unavailable=2)
    sim.until(lambda: sim[1].node.labels.get(MIG_STATE) == "pending")
    sim[2].set_cordon(False, "the driver manager")
    sim.wait(2)
    assert (sim[1].phase, sim[2].node.cordoned) == (Phase.VERIFYING, True)
    sim[2].operands.delete(sim[2].pods[PLUGIN], force=True)
    sim.finish(run)
    assert [run.reasons(name) for name in run.settings] == [{Code.MIG_APPLIED, Code.RELEASED}, {Code.RELEASED}]
    sim.require_converged()
