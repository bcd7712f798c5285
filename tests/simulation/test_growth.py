"""The work of planning and scheduling grows with the fleet, and no faster. Lines are counted, so speed is no factor."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from plugins.module_utils import _rollout
from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.drivers.versions import platform_of, target_of
from plugins.module_utils._rollout.goals import DRIVER, Goal
from plugins.module_utils._rollout.stored.progress import Progress
from plugins.module_utils._rollout.stored.record import ANNOTATION, Phase, Record
from tests.simulation.gangs import Gang
from tests.simulation.objects import DriverTemplate
from tests.simulation.promises.busy import RACK
from tests.simulation.runs import Converge
from tests.simulation.world import NEW, OLD, World

ENGINE = str(Path(_rollout.__file__).parent)
WAVES = {"waves": [1, "50%"], "soak": "1h"}
RESERVE = {"drain": {"busy": "reserve"}, "max_reserved": "100%"}
RACKS = {"batch_by": RACK, "max_unavailable": 2}


def fleet_in_mid_rollout(size):
    """Return a world of racks of two, whose first quarter got the new driver a day ago, and the other machines."""
    world = World(seed=0, history_length=0)
    for number in range(size):
        world.driver = DriverTemplate(NEW if number < size // 4 else OLD)
        world.add_node(f"gpu-{number:03}", rack=f"rack-{number // 2}")
    world.driver, machines = DriverTemplate(NEW), list(world.machines.values())
    verified, goal = {machine.name: world.queue.now() - 86400 for machine in machines[: size // 4]}, goal_in(world)
    world.progress = [Progress(str(goal), verified, (goal.cohort,))]
    return world, machines[size // 4 :]


def goal_in(world):
    node = world.fleet().gpu_node("gpu-000")
    return Goal(DRIVER, target_of(node).version, target_of(node).revision, platform_of(node))


def idle(world, machines):
    """Leave the nodes as they are."""


def half_cordoned(world, machines):
    for machine in machines[::2]:
        machine.node = replace(machine.node, cordoned=True)


def busy(world, machines):
    for pair in zip(machines[::2], machines[1::2], strict=True):
        Gang(pair[0].name, pair)


def reserved(world, machines):
    since = format_timestamp(world.queue.now())
    record = Record(Phase.RESERVED, DRIVER, str(goal_in(world)), "", since, False, counts_idle_gpus=True)
    for machine in machines:
        machine.node = replace(machine.node, cordoned=True, annotations={ANNOTATION: record.as_text()})


def reserved_and_paused(world, machines):
    reserved(world, machines)
    world.paused = "a change freeze"


def lines_of_a_prediction(size, prepare, options, code):
    """Return how many lines of the engine a prediction executes, in which some node must get the code."""
    world, machines = fleet_in_mid_rollout(size)
    prepare(world, machines)
    run, fleet, lines = Converge(world, None, "run", **options), world.fleet(), 0
    world.queue.sleep = lambda *seconds: None  # so that requests can be made outside a task
    rollout = run.rollout(fleet)

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count if frame.f_code.co_filename.startswith(ENGINE) else None

    run.predict(rollout, fleet)  # fills the caches of parsed texts, whatever other tests have left there
    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        prediction = run.predict(rollout, fleet)
    finally:
        sys.settrace(earlier)
        world.queue.close()
    assert code in {result.code for result in prediction.outcome.nodes.values()}
    return lines


@pytest.mark.parametrize(
    ("prepare", "options", "code"),
    [
        (idle, WAVES, Code.SOAKING),
        (idle, RACKS | WAVES, Code.SOAKING),
        (idle, {"batch_by": "example.com/no-such-label"}, Code.LABELS_AWAITED),
        (half_cordoned, {"max_unavailable": 1}, Code.MAX_UNAVAILABLE),
        (busy, RESERVE | WAVES, Code.RESERVED),
        (busy, {"drain": {"busy": "evict"}, "batch_by": "job", "max_unavailable": 2}, Code.DRIVER_REPLACED),
        (reserved_and_paused, RESERVE | RACKS, Code.PAUSED),
    ],
)
def test_each_further_node_costs_a_prediction_the_same(prepare, options, code):
    small, medium, large = (lines_of_a_prediction(size, prepare, options, code) for size in (16, 32, 48))
    assert 0 < large - medium <= 1.01 * (medium - small)
