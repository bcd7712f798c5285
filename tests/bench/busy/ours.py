"""The real planner, scheduler and loop on the workload, run as a schedule would run them."""

from plugins.module_utils._rollout.running.loop import ROUND_WHILE_WORKING
from tests.simulation.cluster import BURST, SimulatedCluster
from tests.simulation.objects import DriverTemplate
from tests.simulation.runs import Converge
from tests.simulation.world import NEW, World

from .meter import Meter
from .mix import DAY, HOUR, MINUTE
from .models import node_names
from .nodes import LargeMachine, Placement
from .workload import Workload

EVERY = 5 * MINUTE
LONGEST = 60 * DAY
LONGEST_WITHOUT_RUN = HOUR
LAG = 0.1


class NoPromises:
    """Stands for the simulation's checks, which cost too much at this size."""

    def __getattr__(self, event):
        return lambda *arguments: None


class QuickCluster(SimulatedCluster):
    """Saves the benchmark's time: it diagnoses a healthy node once for each version, and wakes the loop less often."""

    def __init__(self, world, run, healthy):
        super().__init__(world, run, NoPromises(), LAG)
        self._healthy, self._seen = healthy, None

    def diagnose(self, node):
        versions = node.operator, [each.version for each in (node.node, *node.pods)]
        if self._healthy.get(node.name) == versions:
            return None
        if (found := super().diagnose(node)) is None:
            self._healthy[node.name] = versions
        return found

    def wait(self):
        """Wait for a change, for the round that follows the latest change, or else for as long as between runs."""
        changed = self._watches.changed
        self._queue.sleep(BURST)
        if self._seen == changed.count:
            is_recent = self._queue.time < changed.last + ROUND_WHILE_WORKING
            changed.wait(ROUND_WHILE_WORKING if is_recent else EVERY)
        self._seen = changed.count


class QuickRun(Converge):
    """Parses the settings for one node, since all have the same."""

    def __init__(self, world, id, healthy, **options):
        first = next(iter(world.machines))
        super().__init__(world, NoPromises(), id, nodes=[first], **options)
        self.settings = dict.fromkeys(world.machines, self.settings[first])
        self.cluster.stop_watches()
        self.cluster = QuickCluster(world, self, healthy)


def roll(nodes, seed, room, **options):
    """Roll a driver over the fleet with a budget of `room` nodes and these options, and return its Meter."""
    options |= {"max_unavailable": room, "max_parallel": room, "node_timeout": "1h"}
    world, healthy = World(seed, history_length=0), {}
    queue = world.queue
    workload = Workload(queue, node_names(nodes), seed)
    for name in workload.free:
        LargeMachine(world, name)
    meter, give_up = Meter(queue, workload), queue.time + LONGEST
    placement = Placement(world, workload, meter)
    world.set_driver(DriverTemplate(NEW))
    try:
        while not meter.is_finished and queue.time < give_up:
            run = QuickRun(world, f"run-{world.next_id()}", healthy, **options)
            queue.run_until(lambda run=run: run.is_over, give_up - queue.time)
            if run.error or world.failures:
                raise RuntimeError(f"A run failed with seed {seed}: {run.error or world.failures}")
            meter.run_ended()
            _wait_for_next_run(queue, placement, run)
    finally:
        queue.close()
    return meter


def _wait_for_next_run(queue, placement, last):
    """Wait for the schedule. A run that would see the same nodes and pods as the last is left out, up to a limit."""
    queue.run_until(lambda: placement.last_change >= last.started, LONGEST_WITHOUT_RUN - EVERY)
    queue.run_until(lambda: False, EVERY - queue.time % EVERY)
