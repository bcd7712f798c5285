"""Users' GPU jobs, and the queue that puts a new one on every open node."""

from dataclasses import replace

from tests.simulation import objects

JOB_STOP, REFILL = (1, 10), (1, 5)


class Job:
    """One pod that takes all of a node's GPUs. Without `seconds` it runs until it is ended or evicted."""

    def __init__(self, machine, seconds=None, is_guarded=False):
        self._machine, self._world = machine, machine.world
        self.pod = machine.new_pod(objects.job_pod(), "job")
        self.is_guarded = is_guarded  # by a disruption budget that allows no eviction
        self.was_evicted = False
        machine.jobs.append(self)
        self._world.log(f"{machine.name}: {self.pod.name} starts")
        machine.pods_changed()
        if seconds is not None:
            self._world.queue.after(seconds, self.end)

    @property
    def is_running(self):
        return self in self._machine.jobs

    def end(self):
        if self.is_running:
            self._machine.jobs.remove(self)
            self._world.log(f"{self._machine.name}: {self.pod.name} ends")
            self._machine.pods_changed()

    def evict(self):
        queue = self._world.queue
        if not self.was_evicted:
            self.was_evicted, seconds = True, queue.random.uniform(*JOB_STOP)
            self.pod = replace(
                self.pod, ready=False, deletion_deadline=queue.now() + seconds, version=self._world.next_id()
            )
            self._machine.pods_changed()
            queue.after(seconds, self.end)


class JobQueue:
    """Never runs empty: a node that is open and idle gets a job within seconds."""

    def __init__(self, world, seconds=(60, 600)):
        self._queue, self._seconds = world.queue, seconds
        for machine in world.machines.values():
            world.queue.start(lambda machine=machine: self._refill(machine))

    def _refill(self, machine):
        while machine.exists:
            machine.changed.until(lambda: machine.is_open and not machine.jobs)
            self._queue.sleep(*REFILL)
            if machine.exists and machine.is_open and not machine.jobs:
                Job(machine, self._queue.random.uniform(*self._seconds))
