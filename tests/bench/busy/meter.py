"""What a rollout costs a workload: its time, the GPUs that stand idle, and the jobs that restart."""

from .mix import HOUR
from .workload import Listener


class Meter(Listener):
    """Every GPU without a job counts as idle, whether its node is closed or the queue has yet to fill it."""

    def __init__(self, queue, workload):
        self._queue, self._workload, self._began = queue, workload, queue.time
        self._idle, self._counted_until = sum(workload.free.values()), 0
        self.done = {}  # the hour, by node
        self.idle_by_hour = []  # GPU-hours
        self.most_closed_idle = self.most_idle_after_run = 0  # GPUs on closed nodes: at any time, and after a run
        workload.listeners.append(self)

    @property
    def is_finished(self):
        return len(self.done) == len(self._workload.free)

    @property
    def hours(self):
        return max(self.done.values())

    @property
    def idle_gpu_hours(self):
        return sum(self.idle_by_hour)

    @property
    def evicted(self):
        return self._workload.evicted

    def node_done(self, name):
        self._count()
        self.done[name] = self._counted_until

    def run_ended(self):
        self.most_idle_after_run = max(self.most_idle_after_run, self._closed_idle())

    def job_started(self, job):
        self._count()
        self._idle -= job.kind.nodes * job.kind.gpus

    def job_stopped(self, job):
        self._count()
        self._idle += job.kind.nodes * job.kind.gpus
        self.most_closed_idle = max(self.most_closed_idle, self._closed_idle())

    def _closed_idle(self):
        return sum(self._workload.free[name] for name in self._workload.closed)

    def _count(self):
        now = (self._queue.time - self._began) / HOUR
        while self._counted_until < now and not self.is_finished:
            hour = int(self._counted_until)
            if hour == len(self.idle_by_hour):
                self.idle_by_hour.append(0)
            until = min(now, hour + 1)
            self.idle_by_hour[hour] += self._idle * (until - self._counted_until)
            self._counted_until = until
