"""A job queue that keeps every open node full, for the models and for the real scheduler alike."""

import itertools
import random
from dataclasses import dataclass

from .mix import DAY, GPUS_PER_NODE, KINDS, Kind

REFILL = (1, 5)
WARM_UP = 28 * DAY


@dataclass(eq=False)
class Job:
    name: str
    kind: Kind
    seconds: float  # that it has yet to run, as of its latest start
    nodes: tuple = ()
    started: float = 0
    restarts: int = 0


class Listener:
    def job_started(self, job):
        pass

    def job_stopped(self, job):
        pass


class Workload:
    """Free GPUs go to the kind of job that is furthest below its share, among those that fit.

    An evicted job stops on all of its nodes, keeps its progress and goes first: nothing new takes an empty node until
    it is placed. A seed gives every policy the same jobs to begin with.
    """

    def __init__(self, queue, names, seed):
        self._queue, self._random, self._numbers = queue, random.Random(seed), itertools.count(1)
        self.free = dict.fromkeys(names, GPUS_PER_NODE)
        self.jobs = {name: [] for name in names}
        self.closed = set()
        self.avoided = set()  # open nodes that a job takes only if the others cannot hold it
        self.evicted = []  # every job that ever was
        self.listeners = []
        self._held = dict.fromkeys(KINDS, 0)
        self._waiting, self._is_refill_due = [], False
        self._refill()
        queue.run_until(lambda: False, WARM_UP)

    @property
    def running(self):
        return list(dict.fromkeys(job for jobs in self.jobs.values() for job in jobs))

    def close(self, name):
        self.closed.add(name)

    def open(self, name):
        if name in self.closed:
            self.closed.remove(name)
            self._refill_soon()

    def evict(self, job):
        if not job.restarts:
            self.evicted.append(job)
        job.seconds -= self._queue.time - job.started
        job.restarts += 1
        self._waiting.append(job)
        self._stop(job)

    def _refill_soon(self):
        if not self._is_refill_due:
            self._is_refill_due = True
            self._queue.after(self._random.uniform(*REFILL), self._refill)

    def _refill(self):
        self._is_refill_due = False
        room = [name for name, free in self.free.items() if free and name not in self.closed]
        self._random.shuffle(room)
        for job in list(self._waiting):
            if nodes := self._place(job.kind, room):
                self._waiting.remove(job)
                self._start(job, nodes)
            else:
                room = [name for name in room if self.jobs[name]]
        while self._start_new_job(room):
            pass

    def _start_new_job(self, room):
        for kind in sorted(KINDS, key=lambda kind: self._held[kind] / kind.share):
            if nodes := self._place(kind, room):
                self._start(Job(f"job-{next(self._numbers)}", kind, kind.draw_seconds(self._random)), nodes)
                return True
        return False

    def _place(self, kind, room):
        """Return the fullest nodes that can take such a job, or None."""
        fitting = [name for name in room if self.free[name] >= kind.gpus]
        fitting.sort(key=lambda name: (name in self.avoided, self.free[name]))
        return tuple(fitting[: kind.nodes]) if len(fitting) >= kind.nodes else None

    def _start(self, job, nodes):
        job.nodes, job.started, restarts = nodes, self._queue.time, job.restarts
        self._held[job.kind] += job.kind.nodes * job.kind.gpus
        for name in nodes:
            self.free[name] -= job.kind.gpus
            self.jobs[name].append(job)
        self._queue.after(job.seconds, lambda: job.restarts == restarts and self._stop(job))
        for listener in self.listeners:
            listener.job_started(job)

    def _stop(self, job):
        self._held[job.kind] -= job.kind.nodes * job.kind.gpus
        for name in job.nodes:
            self.free[name] += job.kind.gpus
            self.jobs[name].remove(job)
        self._refill_soon()
        for listener in self.listeners:
            listener.job_stopped(job)
