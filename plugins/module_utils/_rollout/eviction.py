"""Emptying a claimed node."""

from __future__ import annotations

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from .._common.codes import Code
from .._common.errors import FleetError
from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._common.times import format_duration
from .._config.rollout_options import DrainOptions
from .._kube.client import CONCURRENCY, on_node
from .._kube.mirror import Mirror
from .._kube.pods import Pod
from .._kube.resources import PODS
from .claim import Claim
from .drain import DrainPlan, names, plan_drain
from .record import readable_record

RETRY_EVERY = 2.0


class BackOff(Exception):
    """Give the node back untouched. This is no failure of the goal."""

    def __init__(self, result: NodeResult) -> None:
        self.result = result


class DrainFailure(Exception):
    """The drain cost something and did not end, so it must not simply be repeated."""


class Drainer:
    def __init__(self, claim: Claim, options: DrainOptions) -> None:
        self._claim, self._options, self._context = claim, options, claim.context
        self._refusals: dict[str, str] = {}  # why a pod has to stay, by UID
        self._retry_at = 0.0
        self._evicted: dict[str, Pod] = {}

    def drain(self) -> DrainPlan:
        """Return what was done: `to_evict` holds the pods that were evicted."""
        try:
            return self._drain()
        except FleetError as error:
            if self._evicted:
                raise DrainFailure(f"{str(error).rstrip('.')}{self._so_far()}") from error
            raise

    def _drain(self) -> DrainPlan:
        plan = self._step(self._fresh_plan()) or self._watch() or self._fresh_plan()  # an idle node needs no watch
        if plan.is_empty:
            return replace(plan, to_evict=list(self._evicted.values()))
        limit = format_duration(self._options.timeout)
        if plan.jobs:
            raise self._back_off(f"busy with {names(plan.jobs)}, which outlasted {limit}")
        raise DrainFailure(f"not drained after {limit}: {self._remaining(plan)}{self._so_far()}")

    def _watch(self) -> DrainPlan | None:
        def step() -> DrainPlan | None:
            plan = self._plan(pods.all())
            return self._step(self._fresh_plan() if plan.is_empty else plan)  # drained means that a fresh look shows it

        live = self._claim.live
        with closing(Mirror(self._context.client, PODS, on_node(self._claim.name), live.changed)) as pods:
            return live.wait(step, self._options.timeout)

    def _step(self, plan: DrainPlan) -> DrainPlan | None:
        if plan.obstacle:  # a pod landed just before the cordon
            raise self._back_off(plan.obstacle.reason, plan.obstacle.status)
        if self._context.abandoned():
            raise self._back_off("the playbook was stopped")
        node = self._claim.glance().node
        record = readable_record(node)
        if record and record.holds != self._claim.record.holds:
            raise self._back_off(f"someone put it on hold: {', '.join(record.holds)}")
        self._claim.keep_cordon(node)
        if plan.is_empty:
            return plan if node.cordoned else None  # with the cordon off, a pod may have landed since
        if plan.to_evict and not plan.jobs and time.monotonic() >= self._retry_at:
            self._evict(plan.to_evict)
        self._claim.announce_wait(f"{names(plan.jobs)} to finish" if plan.jobs else self._remaining(plan))
        return None

    def _plan(self, pods: Iterable[Pod]) -> DrainPlan:
        return plan_drain(self._context.reader.occupants(pods), self._options)

    def _fresh_plan(self) -> DrainPlan:
        return self._plan(self._context.reader.pods_on(self._claim.name))

    def _evict(self, pods: list[Pod]) -> None:
        """Side by side, because some budgets open only after other pods have left."""
        client = self._context.client
        self._retry_at = time.monotonic() + RETRY_EVERY

        def remove(pod: Pod) -> None:
            if self._options.disable_eviction:
                client.delete(PODS, pod)
            elif refusal := client.evict(pod):
                self._refusals[pod.uid] = refusal
                return
            self._refusals.pop(pod.uid, None)
            self._evicted[pod.uid] = pod

        with ThreadPoolExecutor(CONCURRENCY) as pool:
            attempts = [pool.submit(remove, pod) for pod in pods]
        for attempt in attempts:
            attempt.result()

    def _remaining(self, plan: DrainPlan) -> str:
        """Those that were refused come first, since a long list is cut."""
        pods = sorted(plan.to_evict + plan.leaving, key=lambda pod: pod.uid not in self._refusals)
        return listed(f"{pod.key} ({self._refusals.get(pod.uid, 'still terminating')})" for pod in pods)

    def _so_far(self) -> str:
        return f", after evicting {names(self._evicted.values())}" if self._evicted else ""

    def _back_off(self, reason: str, status: Status = Status.SKIPPED) -> BackOff:
        return BackOff(NodeResult.of(status, Code.BUSY, reason + self._so_far()))
