"""The people and the other tools that work on the cluster beside us."""

from plugins.module_utils._common.stored import PAUSED
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._operations.maintenance import cordon
from plugins.module_utils._rollout.stored.marks import Marks
from tests.simulation.objects import DriverTemplate
from tests.simulation.operands import Fault

PERSON, UNCORDONER = "a person", "a tool that uncordons"
KURED = "weave.works/kured-reboot-in-progress"
DO_NOT_DISRUPT = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")


class Person:
    """Each act takes no time. Those that run a module are methods of Simulation."""

    def __init__(self, world, promises):
        self._world, self._promises = world, promises

    def declare_driver(self, version, edit=0):
        self._world.set_driver(DriverTemplate(version, edit))

    def pause(self, machine, reason="a benchmark"):
        machine.annotate({PAUSED: reason}, PERSON)

    def resume(self, machine):
        self.pause(machine, None)

    def pause_cluster(self, reason="a change freeze"):
        self._world.paused = reason
        self._world.log(f"the cluster's pause is {reason}")
        self._promises.cluster_paused(reason is not None)

    def resume_cluster(self):
        self.pause_cluster(None)

    def cordon(self, machine):
        machine.set_cordon(True, PERSON)

    def uncordon(self, machine):
        machine.set_cordon(False, PERSON)

    def protect(self, machine):
        """Keep Karpenter off the node, with an annotation that we set as well."""
        machine.annotate({DO_NOT_DISRUPT[0]: "true"}, PERSON)

    def hold(self, machine, reason="a fan is loud"):
        """Use the emergency brake, which also acknowledges the node's failures."""
        world = self._world
        now, marks = format_timestamp(world.queue.now()), Marks(world.operator.daemonsets)
        machine.patch(cordon.holding(machine.node, reason, now, marks), PERSON)
        world.failures = [failure for failure in world.failures if failure.node != machine.name]
        self._promises.failures_acknowledged([machine.name])


def spoil(world, target, fault=Fault.NO_IMAGE, on=lambda machine: True):
    """Make a driver version or a MIG layout fail on the machines that `on` accepts."""
    world.faults[target] = fault, on


class Kured:
    def __init__(self, world):
        self._queue = world.queue

    def mark(self, machine):
        machine.annotate({KURED: "now"}, "kured")

    def unmark(self, machine):
        machine.annotate({KURED: None}, "kured")

    def reboot(self, machine):
        """Mark the node, reboot it a little later, and remove the mark once the node is up."""

        def run():
            self.mark(machine)
            self._queue.sleep(5, 60)
            if machine.exists:
                machine.operands.reboot()
                machine.changed.until(lambda: machine.down_since is None)
            self.unmark(machine)

        self._queue.start(run)


class Uncordoner:
    """Lifts a node's cordon whenever it finds one, until it is stopped."""

    def __init__(self, machine, within=(0.1, 1)):
        self._machine, self._within = machine, within
        self.lifted = 0
        self.stop = machine.world.queue.start(self._run).cancel

    def _run(self):
        machine = self._machine
        while True:
            machine.changed.until(lambda: machine.node.cordoned)
            machine.world.queue.sleep(*self._within)
            machine.set_cordon(False, UNCORDONER)
            self.lifted += 1


class Autoscaler:
    """Removes up to `most` nodes that are empty at two looks in a row, unless both annotations protect them."""

    def __init__(self, world, most=1, every=20):
        self._world, self._most, self._every = world, most, every
        self.removed = []
        self.stop = world.queue.start(self._run).cancel

    def _run(self):
        unneeded = []
        while len(self.removed) < self._most:
            self._world.queue.sleep(self._every)
            earlier, unneeded = unneeded, list(filter(self._is_unneeded, self._world.machines.values()))
            if machine := next((each for each in unneeded if each in earlier), None):
                self.removed.append(machine.name)
                self._world.remove_node(machine.name, "the autoscaler")

    def _is_unneeded(self, machine):
        return not machine.jobs and any(machine.node.annotations.get(key) != "true" for key in DO_NOT_DISRUPT)
