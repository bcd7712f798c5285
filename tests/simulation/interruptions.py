"""One small rollout, interrupted just before a chosen request. This finds races that seeds rarely hit."""

from functools import cache

from tests.simulation import calm
from tests.simulation.actors import spoil
from tests.simulation.jobs import Job
from tests.simulation.objects import SEVENTHS
from tests.simulation.simulation import Simulation
from tests.simulation.world import BAD, NEW

OPTIONS = {"mig_config": SEVENTHS, "max_parallel": 2, "max_unavailable": 1, "drain": {"busy": "evict"}}


def kill(sim, run):
    run.kill()


def stop_playbook(sim, run):
    run.stop()


def outage_beside_another_run(sim, run):
    """The other run prefers the other node, and the request arrives after the leases have expired."""
    run.cut_off(45, delivers_late=True)
    sim.start(**OPTIONS, nodes=["gpu-2"])


def outage_that_ends_the_run(sim, run):
    run.cut_off(150)


def lose_node(sim, run):
    sim.world.remove_node("gpu-1", "its cloud")


def pause(sim, run):
    sim.person.pause_cluster()


def hold(sim, run):
    sim.person.hold(sim[1])


def reboot_by_kured(sim, run):
    sim.kured.reboot(sim[1])


def declare_bad_driver(sim, run):
    sim.person.declare_driver(BAD)


HARMLESS = (kill, stop_playbook)  # the next run must finish the job with no help
INTERRUPTIONS = (
    *HARMLESS,
    *(outage_beside_another_run, outage_that_ends_the_run, lose_node, pause, hold, reboot_by_kured, declare_bad_driver),
)


def interrupt(interruption, request):
    """Play the rollout with an interruption before that request, and return its Simulation. Raises BrokenPromise."""
    with Simulation(nodes=2) as sim:
        spoil(sim.world, BAD)
        Job(sim[1]), Job(sim[2])
        sim.person.declare_driver(NEW)
        run = sim.start(**OPTIONS)
        run.at_request(request, lambda: interruption(sim, run))
        sim.finish(run)
        sim.finish(*sim.runs)
        if interruption not in HARMLESS:
            calm.mend(sim, **OPTIONS)
        calm.finish_calmly(sim, **OPTIONS, retry_failed=interruption not in HARMLESS)
    return sim


@cache
def requests():
    """Return the numbers of the requests that the rollout makes if nothing interrupts it."""
    return range(1, interrupt(kill, request=None).runs[0].connection.requests + 1)
