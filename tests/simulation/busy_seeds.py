"""Random stories on a fleet that is never idle, with the options for busy fleets."""

import random

from tests.simulation import calm
from tests.simulation.gangs import GangQueue
from tests.simulation.promises.busy import RACK
from tests.simulation.promises.check import BrokenPromise
from tests.simulation.simulation import HISTORY_SHOWN, Simulation
from tests.simulation.world import NEW, NEWER

MOST_RUNS = 200


def play_busy(seed, history_length=HISTORY_SHOWN):
    """Disturb a schedule for a while. It must then converge the fleet by itself, with no job harmed under `reserve`."""
    chance = random.Random(f"busy story {seed}")
    has_racks = chance.random() < 0.4
    nodes = [{"rack": f"rack-{number % 3}" if has_racks else None} for number in range(chance.randint(3, 6))]
    options = {
        "drain": {"busy": chance.choice(["reserve", "reserve", "reserve", "evict"])},
        "batch_by": RACK if has_racks else chance.choice(["job", "job", "node"]),
        "max_unavailable": chance.randint(2, 3),
        "max_parallel": chance.randint(1, 2),
        "max_reserved": chance.choice([None, 3, "100%", "100%"]),
        **chance.choice([{}, {}, {"waves": [1, "50%"], "soak": chance.choice([0, 200, 900])}]),
    }
    with Simulation(nodes, seed, history_length) as sim:
        GangQueue(sim.world)
        sim.wait(30)
        sim.person.declare_driver(NEW)
        _disturb(sim, chance, options)
        for _ in range(MOST_RUNS):
            run = sim.converge(**options, retry_failed=True)
            if not any(run.codes):
                break
            sim.wait(calm.SETTLE)
        sim.require_converged()
        if any(machine.node.taints for machine in sim.machines):
            raise BrokenPromise("own-marks", "a taint is left")
    return sim


def _disturb(sim, chance, options):
    def start():
        window = {"start_within": chance.randint(100, 900)} if chance.random() < 0.3 else {}
        return sim.start(**options, **window, lag=chance.choice([0.05, 1, 5]))

    def pause():
        machine = chance.choice(sim.machines)
        sim.person.pause(machine)
        sim.queue.after(chance.uniform(5, 400), lambda: sim.person.resume(machine))

    for _ in range(chance.randint(2, 8)):
        run = chance.choice(sim.live_runs) if sim.live_runs else start()
        sim.wait(chance.uniform(0, chance.choice([1, 60, 600])))
        troubles = [run.kill, run.stop, start, pause, lambda run=run: run.cut_off(45, chance.random() < 0.5)]
        chance.choice([*troubles, *troubles, lambda: sim.person.declare_driver(NEWER)])()
    sim.finish(*sim.runs)
    sim.wait(calm.SETTLE + 100)
