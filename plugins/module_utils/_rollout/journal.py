"""Telling people what happens to nodes: a line in the playbook's output, and an Event for each transition."""

from __future__ import annotations

import time

from .._cluster.context import ANNOUNCE_EVERY, Context
from .._common.errors import FleetError
from .._common.outcome import Finding, NodeResult, Severity
from .._kube.events import record_event
from .._kube.objects import Node
from .record import Phase, Record


class Journal:
    def __init__(self, context: Context, total: int = 0) -> None:
        self._context = context
        self.done, self.total = 0, total
        self._last_wait: dict[str, float] = {}

    def say(self, name: str, text: str) -> None:
        self._last_wait.pop(name, None)
        self._context.progress(f"{name}: {text} ({self.done} of {self.total} done)")

    def ended(self, name: str, result: NodeResult) -> None:
        self.done += 1
        self.say(name, ", ".join(filter(None, (result.status.value, result.reason))))

    def waiting(self, name: str, phase: str, awaited: str) -> None:
        """The first wait of a phase is told at once, and the rest now and then."""
        if time.monotonic() - self._last_wait.get(name, -float("inf")) > ANNOUNCE_EVERY:
            self.say(name, f"{phase}, waiting: {awaited}")
            self._last_wait[name] = time.monotonic()

    def event(self, node: Node, record: Record | None, message: str) -> None:
        """Named after the state that the node is now in. No work hangs on an Event."""
        reason = f"GpuFleet{record.phase.value.title() if record else 'Released'}"
        try:
            record_event(self._context.client, node, reason, message, bool(record and record.phase is Phase.FAILED))
        except FleetError as error:
            remedy = "The work itself is not affected."
            self._context.outcome.note(Finding("events-not-recorded", Severity.WARNING, "events", str(error), remedy))
