"""Promise 7: a node returns to service only after its GPUs are verified."""

import math

from plugins.module_utils._rollout.stored.record import Phase, readable_record
from tests.simulation.machine import HEARTBEAT_EVERY
from tests.simulation.promises.check import Check


class Verified(Check):
    """A node that we changed or held is released only while its GPUs work, and none is changed without a record.

    Limits: `verify: false`, and a node that breaks or goes down so late that its status and heartbeat cannot show it.
    """

    def __init__(self, world):
        super().__init__(world)
        self._unverified = set()
        self._broken_since = {}

    def action_begun(self, machine, claim, goal):
        self._unverified.add(machine)

    def changed_by_other(self, machine, before, by):
        self.pods_written(machine)

    def changed_by_run(self, machine, before, run):
        self.pods_written(machine)
        if machine.record != readable_record(before) and machine.record:
            self.require(machine.node.cordoned, "cordoned", f"{run} wrote a record on {machine.name}, which is open")

    def pods_written(self, machine):
        if machine.phase is Phase.HELD:
            self._unverified.add(machine)
        if machine.works:
            self._broken_since.pop(machine, None)
        else:
            self._broken_since.setdefault(machine, self.world.queue.time)

    def pod_deleted(self, machine, pod, run, force):
        is_recorded = machine in self._unverified or run.was_cut_off
        self.require(is_recorded, "verified", f"{run} deleted {pod.name}, and {machine.name} has no record of it")
        self._broken_since[machine] = -math.inf  # the run knows what it did itself

    def released(self, machine, before, run):
        request = run.returns.get(machine.name)
        if machine in self._unverified and not (request and not request.verify):
            self.require(not self._is_known_broken(machine, run), "verified", f"{run} released {machine.name} broken")
        self._unverified.discard(machine)

    def _is_known_broken(self, machine, run):
        if machine.down_since is not None and machine.node.ready:  # only missing heartbeats can show it
            return machine.down_since < run.started + HEARTBEAT_EVERY
        return self.could_have_seen(run, self._broken_since.get(machine))
