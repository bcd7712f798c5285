"""Sends the evictions of one visit, and notes how each ended. `advance_drain.py` decides when."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..._common.errors import FleetError
from ..._kube.pods import Pod
from ..interfaces import Task
from ..model import NodeView
from ..running.parts import Engine
from .bookkeeping import note_evictions
from .visit import Visit

RETRY_EVERY = 2.0  # seconds


class Evictor:
    def __init__(self, engine: Engine, visit: Visit) -> None:
        self._cluster, self._clock, self._visit = engine.cluster, engine.clock, visit
        self._attempts: list[tuple[Pod, Task[str | None]]] = []

    def start(self, pods: Sequence[Pod], node: NodeView) -> None:
        """Evict the pods side by side, because some disruption budgets open only after other pods have left."""
        evictions, bypasses_budgets = self._visit.evictions, self._visit.options.drain.disable_eviction
        if not evictions.known:
            note_evictions(self._cluster, self._visit, pods, self._clock.now())
            evictions.known = {pod.uid for pod in (node.occupants.pods if node.occupants else ())}
        evictions.retry_at = self._clock.monotonic() + RETRY_EVERY
        evict = self._cluster.evict
        self._attempts = [(pod, self._cluster.start(partial(evict, pod, bypasses_budgets))) for pod in pods]
        self._visit.has_task = True

    @property
    def has_answers(self) -> bool:
        return bool(self._attempts) and all(task.done() for _, task in self._attempts)

    def collect(self) -> FleetError | None:
        """Note which pods were evicted and which were refused. Return the first error, if there was one."""
        evictions, errors = self._visit.evictions, []
        attempts, self._attempts, self._visit.has_task = self._attempts, [], False
        for pod, task in attempts:
            try:
                if refusal := task.result():
                    evictions.refusals[pod.uid] = refusal
                else:
                    evictions.refusals.pop(pod.uid, None)
                    evictions.evicted[pod.uid], evictions.last_occupied = pod, self._clock.monotonic()
            except FleetError as error:
                errors.append(error)
        return errors[0] if errors else None
