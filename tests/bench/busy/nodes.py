"""The workload on the simulated cluster: nodes of eight GPUs, and a pod for each node of a job."""

from dataclasses import replace
from functools import cache

from plugins.module_utils._gpu import labels
from tests.simulation.machine import Machine
from tests.simulation.operands import Operands
from tests.simulation.world import NEW, Observer
from tests.unit import builders

from .mix import GPUS_PER_NODE, MINUTE
from .models import WORK
from .workload import Listener

USUAL_WORK = MINUTE  # that the simulated operands take for a driver, on average


class SlowOperands(Operands):
    def _run_driver_manager(self):
        super()._run_driver_manager()
        self._queue.sleep(WORK - USUAL_WORK)


class LargeMachine(Machine):
    """Joins the world with eight GPUs, and takes as long for a driver as the models' nodes."""

    def __init__(self, world, name):
        super().__init__(world, name)
        world.machines[name], self.operands = self, SlowOperands(self)
        self.operands.begin()

    def reported(self):
        node, whole = super().reported(), {labels.WHOLE_GPU: GPUS_PER_NODE}
        count = {labels.COUNT: str(GPUS_PER_NODE)} if labels.COUNT in node.labels else {}
        return replace(node, labels=node.labels | count, allocatable=node.allocatable and whole, capacity=whole)


class Part:
    """A job's pod on one node. Whatever stops the pod stops the job."""

    is_guarded = False

    def __init__(self, machine, job, workload):
        self.job, self._workload = job, workload
        pod, started = machine.new_pod(_indexed_pod(job.kind.gpus), job.name), builders.NOW + job.started
        self.pod = replace(pod, owner=job.name, owner_name=job.name, created=started, started=started)

    def evict(self):
        if self.job in self._workload.jobs[self.pod.node]:
            self._workload.evict(self.job)

    end = evict


class Placement(Listener, Observer):
    """Shows the cluster the workload's jobs, and the workload the cluster's cordons and taints.

    A job that starts on finished nodes alone gets no pods, since no decision depends on it.
    """

    def __init__(self, world, workload, meter):
        self._world, self._workload, self._meter = world, workload, meter
        self.last_change = world.queue.time  # of a node or a pod
        for job in workload.running:
            self.job_started(job)
        workload.listeners.append(self)
        world.observers.append(self)

    def job_started(self, job):
        if self._meter.done.keys() >= set(job.nodes):
            return
        for machine in map(self._world.machines.get, job.nodes):
            machine.jobs.append(Part(machine, job, self._workload))
            machine.pods_changed()

    def job_stopped(self, job):
        for machine in map(self._world.machines.get, job.nodes):
            for part in [part for part in machine.jobs if part.job is job]:
                machine.jobs.remove(part)
                machine.pods_changed()

    def pods_written(self, machine):
        self.last_change = self._world.queue.time

    def node_written(self, machine, before, by):
        node, workload, self.last_change = machine.node, self._workload, self._world.queue.time
        effects = {taint["effect"] for taint in node.taints}
        is_open = node.allocatable and not node.cordoned and effects <= {"PreferNoSchedule"}
        (workload.open if is_open else workload.close)(node.name)
        (workload.avoided.add if effects else workload.avoided.discard)(node.name)
        if is_open and machine.driver == NEW and not machine.record and node.name not in self._meter.done:
            self._meter.node_done(node.name)


@cache
def _indexed_pod(gpus):
    index = {"annotations": {"batch.kubernetes.io/job-completion-index": "0"}}
    return replace(builders.pod(owner="Job", gpus=gpus, meta=index), ready=True)
