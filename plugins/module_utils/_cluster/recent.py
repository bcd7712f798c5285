"""A cache for answers that cost a request, and that may be some seconds old."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import Callable, Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps each answer by its key, and reads it again once it is `seconds` old.

    Threads that ask for the same key share one read.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._answers: dict[Hashable, tuple[float, T]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, read: Callable[[], T], seconds: float | None = None) -> T:
        """Return the kept answer, or else that of `read`. `seconds` sets another age limit for this call."""
        limit = self._seconds if seconds is None else seconds
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers or time.monotonic() - self._answers[key][0] >= limit:
                answer = read()
                self._answers[key] = time.monotonic(), answer
            return self._answers[key][1]
