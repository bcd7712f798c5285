"""Emptying a claimed node."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from .._common.outcome import NodeResult, Status
from .._common.times import format_duration
from .._kube.client import CONCURRENCY, on_node
from .._kube.mirror import Mirror
from .._kube.objects import Pod
from .._kube.resources import PODS
from .claim import Claim
from .drain import DrainPlan, names, plan_drain
from .options import DrainOptions
from .work import NodeFailure

RETRY_EVERY = 2.0


class BackOff(Exception):
    """Give the node back untouched. This is no failure of the goal."""

    def __init__(self, result: NodeResult) -> None:
        self.result = result


class Drainer:
    def __init__(self, claim: Claim, options: DrainOptions) -> None:
        self._claim, self._options, self._context = claim, options, claim.context
        self._refusals: dict[str, str] = {}  # why a budget keeps a pod, by UID
        self._retry_at = 0.0
        self.evicted: dict[str, Pod] = {}

    def drain(self) -> None:
        live = self._claim.live
        with closing(Mirror(self._context.client, PODS, on_node(self._claim.name), live.changed)) as pods:
            if live.wait(lambda: self._step(plan_drain(pods.all(), self._options)), self._options.timeout):
                return
            plan = plan_drain(pods.all(), self._options)
        limit = format_duration(self._options.timeout)
        if plan.jobs:
            raise BackOff(NodeResult(Status.SKIPPED, f"busy with {names(plan.jobs)}, which outlasted {limit}"))
        left = [
            f"{pod.key} ({self._refusals.get(pod.uid, 'still terminating')})" for pod in plan.to_evict + plan.leaving
        ]
        raise NodeFailure(f"not drained after {limit}: {', '.join(left)}")

    def _step(self, plan: DrainPlan) -> bool:
        if plan.is_empty:  # drained means that a fresh look shows it
            plan = plan_drain(self._context.evidence.pods_on(self._claim.name), self._options)
        if obstacle := plan.obstacle(self._options):  # a pod landed just before the cordon
            raise BackOff(obstacle)
        if self._context.abandoned():
            raise BackOff(NodeResult(Status.SKIPPED, "the playbook was stopped"))
        if not plan.is_empty:
            self._claim.hold_cordon(self._claim.glance().node)
            self._claim.announce_wait(names(plan.jobs or plan.to_evict + plan.leaving))
        if plan.to_evict and not plan.jobs and time.monotonic() >= self._retry_at:
            self._evict(plan.to_evict)
        return plan.is_empty

    def _evict(self, pods: list[Pod]) -> None:
        """Side by side, because some budgets open only after other pods have left."""
        self._retry_at = time.monotonic() + RETRY_EVERY
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            for pod, refusal in zip(pods, pool.map(self._context.client.evict, pods)):
                if refusal:
                    self._refusals[pod.uid] = refusal
                else:
                    self._refusals.pop(pod.uid, None)
                    self.evicted[pod.uid] = pod
