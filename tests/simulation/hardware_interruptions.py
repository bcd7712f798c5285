"""A repair and a rolling reboot, each interrupted just before a chosen request."""

from functools import cache

from tests.simulation.gpus import BY_REBOOT
from tests.simulation.jobs import Job
from tests.simulation.runs import Converge, Reboot
from tests.simulation.simulation import Simulation

TESTED = {"acceptance_test": {"image": "example.com/burn-in:1"}, "drain": {"busy": "evict"}}
OPTIONS = {Converge: {**TESTED, "on_gpu_fault": "repair", "reboot_method": "pod"}, Reboot: TESTED}
PAUSES = (0, 45, 600)  # until the next run: while the lease lives, during the reboot, and after it


def interrupt(kind, request):
    """Kill the run before that request and run it again. Each node that needs a reboot must get exactly one."""
    with Simulation(nodes=2) as sim:
        Job(sim[1])
        if kind is Converge:
            sim[1].gpus.fail(119, BY_REBOOT, has_condition=True)  # so a reset comes first, and does not cure it
        run = sim.start(kind, **OPTIONS[kind])
        run.at_request(request, run.kill)
        sim.finish(run)
        sim.wait(PAUSES[(request or 0) % len(PAUSES)])
        sim.finish(sim.start(kind, **OPTIONS[kind]))
        sim.require_converged()
        assert [machine.gpus.boots for machine in sim.machines] == [1, int(kind is Reboot)]
        assert sim[1].gpus.tests
        assert not any(machine.gpus.launched for machine in sim.machines)
    return sim


@cache
def requests(kind):
    return range(1, interrupt(kind, request=None).runs[0].connection.requests + 1)
