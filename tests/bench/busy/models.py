"""Models of other policies. They react at once and need no canary, which favours them."""

from tests.simulation.events import EventQueue

from .meter import Meter
from .mix import DAY, MINUTE
from .workload import Listener, Workload

WORK = 20 * MINUTE
LONGEST = 365 * DAY


def node_names(count):
    return [f"gpu-{number}" for number in range(1, count + 1)]


class InListOrder(Listener):
    """Cordons nodes in list order, `slots` at a time, and works on each once it is empty."""

    def __init__(self, queue, workload, meter, slots, evicts):
        self._queue, self._workload, self._meter, self._evicts = queue, workload, meter, evicts
        self._names, self._draining = iter(workload.free), set()
        workload.listeners.append(self)
        for _ in range(slots):
            self._take_next()

    def job_stopped(self, job):
        for name in job.nodes:
            self._work_if_empty(name)

    def _take_next(self):
        if name := next(self._names, None):
            self._workload.close(name)
            self._draining.add(name)
            for job in list(self._workload.jobs[name]) if self._evicts else ():
                self._workload.evict(job)
            self._work_if_empty(name)

    def _work_if_empty(self, name):
        if name in self._draining and not self._workload.jobs[name]:
            self._draining.remove(name)
            self._queue.after(WORK, lambda: self._give_back(name))

    def _give_back(self, name):
        self._meter.node_done(name)
        self._workload.open(name)
        self._take_next()


def roll(nodes, seed, slots, evicts=False):
    """Roll a change over the fleet, and return its Meter."""
    queue = EventQueue(seed)
    workload = Workload(queue, node_names(nodes), seed)
    meter = Meter(queue, workload)
    InListOrder(queue, workload, meter, slots, evicts)
    queue.run_until(lambda: meter.is_finished, LONGEST)
    return meter
