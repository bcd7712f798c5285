"""The simulated cluster as it really is, and the history of what happened to it."""

import itertools
from collections import deque

from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.labels import MIG_CONFIG, MIG_STATE
from plugins.module_utils._rollout.stored.record import readable_record
from tests.simulation import objects
from tests.simulation.events import EventQueue
from tests.simulation.machine import Machine

OLD, NEW, NEWER, BAD = "570.195.03", "580.126.20", "595.91.07", "999.1.1"
KERNELS = ("6.8.0", "6.14.0")


class Observer:
    """Is told of each change. `by` is a Run, or the name of whoever else made the change."""

    def node_written(self, machine, before, by):
        pass

    def node_removed(self, machine):
        pass

    def pods_written(self, machine):
        pass

    def operator_written(self):
        pass


class World:
    def __init__(self, seed, history_length):
        self.queue = EventQueue(seed)
        self.history = deque(maxlen=history_length)
        self.observers = []
        self.machines, self.removed = {}, 0
        self.driver, self.driver_declared_at = objects.DriverTemplate(OLD), 0
        self.faults = {}  # by driver version or MIG layout: the Fault, and a test of the machines that have it
        self.pending_pods = []  # that fit on no node
        self._ids = itertools.count(1)
        # What the collection keeps in its namespace.
        self.paused = None
        self.failures, self.stored_at = [], {}
        self.progress = []
        self.run_leases = {}  # the Connection that renews each, by run
        self.claim_lease = None  # the Connection that holds it

    def next_id(self):
        return str(next(self._ids))

    def log(self, text):
        self.history.append(f"{self.queue.time:9.2f}  {text}")

    @property
    def operator(self):
        return objects.operator(self.driver, KERNELS)

    @property
    def live_runs(self):
        return frozenset(run for run, connection in self.run_leases.items() if not connection.has_expired_leases)

    def fleet(self):
        nodes = {name: machine.node for name, machine in self.machines.items()}
        pods = {name: tuple(machine.pods.values()) for name, machine in self.machines.items()}
        return Fleet(nodes, self.queue.now(), self.operator.daemonsets, self.operator, pods)

    def fault_of(self, target, machine):
        fault, is_affected = self.faults.get(target, (None, None))
        return fault if fault and is_affected(machine) else None

    def add_node(self, name, **hardware):
        machine = self.machines[name] = Machine(self, name, **hardware)
        machine.operands.begin()
        self.node_written(machine, machine.node, "a new kubelet")
        self.pods_written(machine)
        return machine

    def remove_node(self, name, by):
        machine = self.machines.pop(name)
        machine.operands.stop()
        self.removed += 1
        self.log(f"{name}: removed by {by}")
        for observer in self.observers:
            observer.node_removed(machine)

    def set_driver(self, template):
        self.driver, self.driver_declared_at = template, self.queue.time
        self.log(f"the driver DaemonSets get {template}")
        for observer in self.observers:
            observer.operator_written()

    def node_written(self, machine, before, by):
        self.log(f"{machine.name}: {describe(machine.node)}, by {by}")
        for observer in self.observers:
            observer.node_written(machine, before, by)

    def pods_written(self, machine):
        for observer in self.observers:
            observer.pods_written(machine)


def describe(node):
    record = readable_record(node)
    parts = [
        "cordoned" if node.cordoned else "schedulable",
        "" if node.ready else "not Ready",
        f"{sum(node.allocatable.values())} devices",
        f"{node.labels[MIG_CONFIG]} {node.labels.get(MIG_STATE)}",
        f"[{record.phase.value} {record.goal}, {record.run}, holds {list(record.holds)}]" if record else "",
    ]
    return ", ".join(filter(None, parts))
