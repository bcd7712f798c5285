"""Jobs that span nodes, and services that never end."""

from dataclasses import replace

from plugins.module_utils._gpu.labels import WHOLE_GPU
from tests.simulation import objects
from tests.simulation.jobs import Job

INDEX = "batch.kubernetes.io/job-completion-index"


class Gang:
    """An Indexed Job with a pod on each of the machines. Each pod takes `gpus` GPUs, by default all of its node's."""

    def __init__(self, name, machines, seconds=None, gpus=objects.GPUS, **pod):
        self.name, self._world = name, machines[0].world
        self._fields = {"owner_name": name, "amounts": {WHOLE_GPU: gpus}, "annotations": {INDEX: "0"}, **pod}
        self.members = []
        self.place(machines)
        if seconds is not None:
            self._world.queue.after(seconds, self.end)

    @property
    def evictions(self):
        return sum(member.was_evicted for member in self.members)

    def place(self, machines):
        for machine in machines:
            self.members.append(member := Job(machine))
            member.pod = replace(member.pod, **self._fields, version=self._world.next_id())
            machine.pods_changed()

    def add_unschedulable_pod(self):
        now = self._world.queue.now()
        pod = replace(self.members[0].pod, name=f"{self.name}-again", node="", created=now, is_unschedulable=True)
        self._world.pending_pods.append(pod)

    def end(self):
        for member in self.members:
            member.end()


def service(name, machine, gpus=1):
    """Start one replica of a Deployment."""
    return Gang(name, [machine], gpus=gpus, controller="ReplicaSet", annotations={})


class GangQueue:
    """Never runs empty: open and idle nodes get a job within seconds, on one to three of them."""

    def __init__(self, world, seconds=(100, 1500)):
        self._world, self._seconds, self.gangs = world, seconds, []
        self.stop = world.queue.start(self._refill).cancel

    def _refill(self):
        world, chance = self._world, self._world.queue.random
        while True:
            while idle := [machine for machine in world.machines.values() if machine.is_open and not machine.jobs]:
                machines = chance.sample(idle, chance.randint(1, min(3, len(idle))))
                seconds, gpus = chance.uniform(*self._seconds), chance.choice([1, objects.GPUS, objects.GPUS])
                self.gangs.append(Gang(f"job-{world.next_id()}", machines, seconds, gpus))
            world.queue.sleep(2, 20)
