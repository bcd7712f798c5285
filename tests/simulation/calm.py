"""How a story ends: people mend what they broke, and one run that nothing disturbs must finish the job."""

from tests.simulation.promises.check import BrokenPromise
from tests.simulation.world import BAD

MENDED = "600.1.1"
SETTLE = 300  # seconds in which a node's operands come to rest, and a pod that is stuck may be forced
ROOMY = {"max_unavailable": "100%", "drain": {"busy": "evict"}}  # so that no cordon or job is a reason to skip a node


def mend(sim, **options):
    """Lift the pauses, declare a driver that works, repair the broken nodes, and return those that are held."""
    sim.person.resume_cluster()
    for machine in sim.machines:
        sim.person.resume(machine)
    sim.wait(SETTLE)
    if sim.world.driver.version == BAD:
        sim.person.declare_driver(MENDED)
    if any(not machine.works for machine in sim.machines):
        sim.converge(**options | ROOMY, retry_failed=True, named=True)
        sim.wait(SETTLE)
    if held := [machine.name for machine in sim.machines if machine.record and machine.record.holds]:
        sim.give_back(*held)


def finish_calmly(sim, **options):
    """Check that one run finishes the job (promise 6), and that it drains no node twice."""
    run = sim.converge(**options | ROOMY)
    sim.require_converged(options.get("mig_config"))
    if twice := [name for name in run.settings if sim.deeds(run, name).drains > 1]:
        raise BrokenPromise("drained-once", f"{run} drained {twice} more than once")
