"""Virtual time. Tasks are greenlets that run one at a time, so the seed alone decides the order of events."""

import heapq
import itertools
import random

from greenlet import GreenletExit, getcurrent, greenlet

from tests.unit.builders import NOW


class EventQueue:
    """Runs calls in the order of their time, and jumps from each to the next. It is also the engine's Clock."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.time = 0.0
        self._events, self._order = [], itertools.count()
        self._main, self._tasks, self._error = getcurrent(), {}, None

    def now(self):
        return NOW + self.time

    def monotonic(self):
        return self.time

    def after(self, seconds, call):
        heapq.heappush(self._events, (self.time + seconds, next(self._order), call))

    def start(self, call):
        """Run a call as a task, which may sleep and wait."""
        task = Task(self, call, self._main)
        self._tasks[task] = None
        self.after(0, task.switch)
        return task

    def sleep(self, least, most=None):
        """Suspend the calling task for `least` seconds, or for a random time up to `most`."""
        getcurrent().suspend(least if most is None else self.random.uniform(least, most))

    def fail(self, error):
        """Raise an error from `run_until`, where the code under test cannot catch it."""
        self._error = self._error or error

    def run_until(self, condition, seconds):
        """Run events until the condition holds or the seconds have passed, and return whether it holds."""
        end = self.time + seconds
        while not (self._error or condition()):
            if not self._events or self._events[0][0] > end:
                self.time = end
                return False
            self.time, _, call = heapq.heappop(self._events)
            call()
        if error := self._error:
            self._error = None
            raise error
        return True

    def close(self):
        """End every task, since a suspended greenlet is never collected."""
        for task in list(self._tasks):
            task.is_cancelled = True
            task.throw()

    def forget(self, task):
        self._tasks.pop(task, None)


class Task(greenlet):
    def __init__(self, queue, call, main):
        super().__init__(parent=main)
        self._queue, self._call, self._suspensions = queue, call, 0
        self.is_cancelled = False

    def run(self):
        try:
            if not self.is_cancelled:
                self._call()
        finally:
            self._queue.forget(self)

    def suspend(self, seconds=None):
        """Let other tasks run until the seconds have passed, or until a `waker` is called."""
        if not self.is_cancelled:
            if seconds is not None:
                self._queue.after(seconds, self.waker())
            self.parent.switch()
            self._suspensions += 1
        if self.is_cancelled:
            raise GreenletExit

    def waker(self):
        """Return a call that ends the task's coming suspension, and does nothing after that one."""
        suspension = self._suspensions
        return lambda: self.switch() if suspension == self._suspensions and not self.dead else None

    def cancel(self):
        """Stop the task as SIGKILL would: its `finally` blocks can make no further request."""
        self.is_cancelled = True


class Signal:
    """Lets tasks wait for a change."""

    def __init__(self, queue):
        self._queue, self._wakers = queue, []
        self.count, self.last = 0, queue.time

    def announce(self):
        self.count, self.last = self.count + 1, self._queue.time
        wakers, self._wakers = self._wakers, []
        for wake in wakers:
            self._queue.after(0, wake)

    def wait(self, seconds=None):
        task = getcurrent()
        self._wakers.append(task.waker())
        task.suspend(seconds)

    def until(self, condition):
        while not condition():
            self.wait()
