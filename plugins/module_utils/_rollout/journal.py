"""Telling people what happens to nodes: a line in the playbook's output for each step, and for long waits."""

from __future__ import annotations

from typing import Callable

from .._common.outcome import NodeResult

ANNOUNCE_EVERY = 30  # seconds between the lines about one wait


class Journal:
    def __init__(self, progress: Callable[[str], None], monotonic: Callable[[], float], total: int = 0) -> None:
        self._progress, self._monotonic = progress, monotonic
        self.total = total
        self.ended_nodes: set[str] = set()
        self._last_wait: dict[str, float] = {}

    def say(self, name: str, text: str) -> None:
        self._last_wait.pop(name, None)
        self._progress(f"{name}: {text} ({len(self.ended_nodes)} of {self.total} done)")

    def ended(self, name: str, result: NodeResult) -> None:
        self.ended_nodes.add(name)
        self.say(name, ", ".join(filter(None, (result.status.value, result.reason))))

    def waiting(self, name: str, phase: str, awaited: str) -> None:
        """Tell the first wait of a phase at once, and later ones now and then."""
        self.now_and_then(name, f"{phase}, waiting: {awaited}", ANNOUNCE_EVERY)

    def now_and_then(self, name: str, text: str, every: float) -> None:
        if self._monotonic() - self._last_wait.get(name, -float("inf")) > every:
            self.say(name, text)
            self._last_wait[name] = self._monotonic()
