"""One run's way to the API server: how long requests take, its outages, and its watches, which lag."""

import math

from plugins.module_utils._kube.api.errors import Unreachable
from plugins.module_utils._kube.api.lease import DURATION
from plugins.module_utils._kube.api.retry import RetryPolicy
from plugins.module_utils._rollout.running.cluster import CATCH_UP
from tests.simulation.events import Signal
from tests.simulation.world import Observer

LATENCY = (0.002, 0.03)
PATIENCE = RetryPolicy().patience


class Connection:
    def __init__(self, world):
        self._world, self._queue = world, world.queue
        self.requests = 0
        self.before_request = lambda what: None  # where a scene kills a run or cuts it off, at an exact request
        self.outage_began = self.outage_ends = -math.inf
        self._delivers_late = False

    @property
    def is_down(self):
        return self._queue.time < self.outage_ends

    @property
    def has_expired_leases(self):
        return self.is_down and self._queue.time > self.outage_began + DURATION

    @property
    def has_ended(self):
        """Return whether the run is dead, and its leases have expired."""
        return self.outage_ends == math.inf and self.has_expired_leases

    @property
    def has_outlasted_retries(self):
        return self.is_down and self._queue.time > self.outage_began + PATIENCE

    def cut(self, seconds, delivers_late=False):
        """Begin an outage. With `delivers_late`, a request that is sent only once arrives when the outage ends."""
        if not self.is_down:
            self.outage_began = self._queue.time
        self.outage_ends = max(self.outage_ends, self._queue.time + seconds)
        self._delivers_late = delivers_late

    def request(self, what, retries=True):
        """Return once a request has reached the API server. Other runs and the cluster move on meanwhile.

        Raises Unreachable as the client would: at once without `retries`, or else when its patience is over.
        """
        self.requests += 1
        self.before_request(what)
        self._queue.sleep(*LATENCY)
        deadline = self._queue.time + (PATIENCE if retries or self._delivers_late else 0)
        while self.is_down:
            if self._queue.time >= deadline:
                raise Unreachable(f"The API server could not be reached to {what}.")
            self._queue.sleep(min(self.outage_ends, deadline) - self._queue.time + LATENCY[0])

    def is_answered(self):
        """Wait for the answer to a write that has been applied, and return whether it came."""
        self._queue.sleep(*LATENCY)
        return not self.is_down


class Watch:
    """A copy of some objects. Changes arrive in order, each up to `lag` seconds late."""

    def __init__(self, queue, connection, changed, lag, items):
        self._queue, self._connection, self._changed, self._lag = queue, connection, changed, lag
        self.items = items
        self.sent = self.delivered = 0
        self._last_arrival = 0

    def send(self, key, item):
        now, self.sent = self._queue.time, self.sent + 1
        arrival = max(now + self._queue.random.uniform(0, self._lag), self._connection.outage_ends)
        self._last_arrival = max(arrival, self._last_arrival + 1e-6)
        self._queue.after(self._last_arrival - now, lambda number=self.sent: self._deliver(number, key, item))

    def list_again(self, items):
        self.items, self.delivered, self._last_arrival = items, self.sent, 0

    def _deliver(self, number, key, item):
        if number > self.delivered:
            self.delivered = number
            if item is None:
                self.items.pop(key, None)
            else:
                self.items[key] = item
            self._changed.announce()


class Watches(Observer):
    """The nodes, the pods and the operator have a watch each, so one can be ahead of another."""

    def __init__(self, world, connection, lag):
        self._world, self._connection = world, connection
        self.changed = Signal(world.queue)
        pods = {name: machine.all_pods for name, machine in world.machines.items()}
        self.nodes, self.pods, self.operator = (
            Watch(world.queue, connection, self.changed, lag, items)
            for items in (self._listed_nodes(), pods, {"": world.operator})
        )

    def catch_up(self):
        """Wait until the watch of the nodes shows every write so far, or list them again."""
        wanted, queue = self.nodes.sent, self._world.queue
        deadline = queue.time + CATCH_UP
        while self.nodes.delivered < wanted and queue.time < deadline:
            self.changed.wait(deadline - queue.time + 1e-6)
        if self.nodes.delivered < wanted:
            self._connection.request("list nodes")
            self.nodes.list_again(self._listed_nodes())

    def node_written(self, machine, before, by):
        self.nodes.send(machine.name, machine.node)

    def node_removed(self, machine):
        self.nodes.send(machine.name, None)
        self.pods.send(machine.name, None)

    def pods_written(self, machine):
        self.pods.send(machine.name, machine.all_pods)

    def operator_written(self):
        self.operator.send("", self._world.operator)

    def _listed_nodes(self):
        return {name: machine.node for name, machine in self._world.machines.items()}
