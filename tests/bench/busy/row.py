"""Compares the policies over several seeds, and judges the medians."""

import math
from functools import partial
from pathlib import Path
from statistics import median

from tests.bench.measure import require, verdict

from . import models, ours, plot
from .mix import GPUS_PER_NODE

NODES, SEEDS, BUDGET = 128, range(1, 6), 0.1
PLOT = Path(__file__).parents[3] / "docs" / "busy-fleets.svg"
RESERVE, EVICT = "reserve", "evict, batch_by: job"
NVIDIA, FLOOR, PLAIN = "model: cordon in list order", "model: cordon everything", "model: plain eviction"
COLUMNS = {
    "hours": lambda meter: meter.hours,
    "first node": lambda meter: min(meter.done.values()),
    "idle GPU-h": lambda meter: meter.idle_gpu_hours,
    "most idle": lambda meter: meter.most_closed_idle,
    "evicted": lambda meter: len(meter.evicted),
    "twice": lambda meter: sum(job.restarts > 1 for job in meter.evicted),
}


def run(size):
    nodes = size.of(NODES)
    meters = compare(nodes, SEEDS)
    if nodes == NODES:
        by_time = sorted(range(len(SEEDS)), key=lambda index: meters[RESERVE][index].hours)
        middle = by_time[len(by_time) // 2]
        plot.draw({name: own[middle] for name, own in meters.items()}, SEEDS[middle], PLOT)


def compare(nodes, seeds):
    """Show each policy's medians and the verdicts. Return each policy's Meters, in the order of the seeds."""
    room, meters = math.ceil(nodes * BUDGET), {}
    print(f"\nA driver for {nodes} full nodes, {room} at a time: medians of {len(seeds)} seeds of a synthetic mix")
    print(" " * 34 + "".join(f"{title:>12}" for title in COLUMNS) + "  hours by seed", flush=True)
    for name, roll in _policies(room).items():
        own = meters[name] = [roll(nodes, seed) for seed in seeds]
        require(all(meter.is_finished for meter in own), f"every node to be done by `{name}`")
        medians = "".join(f"{median(map(measure, own)):12.0f}" for measure in COLUMNS.values())
        print(f"  {name:32}{medians}  {' '.join(f'{meter.hours:.0f}' for meter in own)}", flush=True)
    _judge(meters, room)
    return meters


def _policies(room):
    return {
        RESERVE: partial(ours.roll, room=room, drain={"busy": "reserve"}, max_reserved="100%"),
        NVIDIA: partial(models.roll, slots=room),
        FLOOR: lambda nodes, seed: models.roll(nodes, seed, slots=nodes),
        EVICT: partial(ours.roll, room=room, drain={"busy": "evict"}, batch_by="job"),
        PLAIN: partial(models.roll, slots=room, evicts=True),
    }


def _judge(meters, room):
    """Times and idle GPUs are judged by their medians. The promises must hold with every seed."""
    hours = {name: median(meter.hours for meter in own) for name, own in meters.items()}
    idle = {name: median(meter.idle_gpu_hours for meter in own) for name, own in meters.items()}
    killed = sum(len(meter.evicted) for meter in meters[RESERVE])
    kept, allowed = max(meter.most_idle_after_run for meter in meters[RESERVE]), room * GPUS_PER_NODE
    twice = sum(job.restarts > 1 and job.kind.nodes <= room for meter in meters[EVICT] for job in meter.evicted)
    over, sooner = hours[RESERVE] / hours[FLOOR], hours[NVIDIA] / hours[RESERVE]
    wasted = idle[RESERVE] / idle[NVIDIA]
    verdict(not killed, f"{killed} jobs killed; target 0")
    verdict(over <= 1.25, f"{over:.2f} times as long as cordoning everything; target at most 1.25")
    verdict(sooner >= 2.5, f"{sooner:.2f} times sooner than cordoning in list order; target at least 2.5")
    verdict(wasted <= 1.2, f"{wasted:.2f} times that policy's idle GPU-hours; target at most 1.2")
    verdict(kept <= allowed, f"at most {kept} GPUs kept idle after a run; target at most {allowed}")
    verdict(not twice, f"with eviction by job, {twice} jobs that fit the budget restarted twice; target 0")
