"""Telling people what happens to nodes: a line in the playbook's output whenever something changes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Callable

from ..._common.outcome import NodeResult, Status
from ..._common.times import format_age

FIRST_AFTER = 5  # seconds; a shorter wait gets no line
NEWS_EVERY = 30  # the fewest seconds between two lines about one wait
REPEAT_EVERY = 600  # seconds after which a wait that has not changed is told again, to show that the run lives


class Journal:
    def __init__(self, progress: Callable[[str], None], monotonic: Callable[[], float]) -> None:
        self._progress, self._monotonic = progress, monotonic
        self._expected: set[str] = set()
        self._ended: set[str] = set()
        self._began: float | None = None  # the first visit
        self._changed = 0
        self._seconds_per_node = 0.0  # in this run so far, with however many nodes it takes at once
        self._last_wait: dict[str, tuple[float, str]] = {}

    def expect(self, names: Iterable[str]) -> None:
        """Count these nodes in the total, which never shrinks."""
        self._expected.update(names)

    def begun(self, name: str) -> None:
        self._began = self._monotonic() if self._began is None else self._began
        self._expected.add(name)
        self._ended.discard(name)

    def passed_over(self, name: str) -> None:
        """Count a node as done that gets no visit in this run."""
        self._ended.update({name} & self._expected)

    def say(self, name: str, text: str) -> None:
        self._last_wait[name] = self._monotonic(), ""
        seconds_left = self._seconds_per_node * (len(self._expected) - len(self._ended))
        left = f", {'about ' * (seconds_left >= 60)}{format_age(seconds_left)} left" if seconds_left else ""
        count = f" ({len(self._ended)} of {len(self._expected)} done{left})" if self._expected else ""
        self._progress(f"{name}: {text}{count}")

    def ended(self, name: str, result: NodeResult) -> None:
        """Say how a node ended. The cause of a failure is left to the task's result, so that it is told once."""
        self._expected.add(name)
        self._ended.add(name)
        if result.status is Status.CHANGED and self._began is not None:
            self._changed += 1
            self._seconds_per_node = (self._monotonic() - self._began) / self._changed
        detail = result.code.value if result.status.fails and result.code else result.reason
        self.say(name, ", ".join(filter(None, (result.status.value, detail))))

    def waiting(self, name: str, phase: str, awaited: str) -> None:
        self.if_news(name, f"{phase}, waiting: {awaited}")

    def if_news(self, name: str, text: str) -> None:
        """Say the text if it is the first about this wait, or differs from the last in more than its durations."""
        (said_at, earlier), gist = self._last_wait.get(name, (-math.inf, "")), re.sub(r"(\d+[dhms])+\b", "", text)
        if self._monotonic() - said_at > (REPEAT_EVERY if gist == earlier else NEWS_EVERY if earlier else FIRST_AFTER):
            self.say(name, text)
            self._last_wait[name] = self._monotonic(), gist
