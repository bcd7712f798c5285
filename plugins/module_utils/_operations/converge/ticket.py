"""A dry run as a change ticket: the batches in their order, their jobs, the most GPUs out, and the time. Pure."""

from __future__ import annotations

import heapq
import statistics
from collections import Counter
from collections.abc import Sequence

from ..._common.text import counted, listed
from ..._common.times import format_duration, format_timestamp
from ..._gpu.drivers.versions import install_times
from ..._gpu.supply.state import physical_gpus
from ..._kube.objects import Json
from ..._kube.pods import Pod
from ..._rollout.goals import DRIVER, HARDWARE, MIG, REPAIR, SHARING, Goal
from ..._rollout.model import Action
from ..._rollout.planning.predict import PredictedVisit
from ..._rollout.scheduling.candidate import Candidate

# Assumed seconds, with what each stands for. They are round figures for planning, and were not measured.
VISIT = 60, "a drain and its verification"
BY_KIND = {
    DRIVER: (360, "a driver"),
    MIG: (180, "a MIG layout"),
    SHARING: (90, "a change of sharing"),
    REPAIR: (120, "a repair of the operands"),
    HARDWARE: (180, "a reset"),
}
REBOOT = 900, "a reboot"
BY_TEST = {"cuda": (60, "the test"), "dcgm": (660, "the test")}
LEAST_BUILD = 1  # second; anything shorter is no build

Batch = Sequence[PredictedVisit]


def batches_of(visits: Sequence[PredictedVisit]) -> list[Batch]:
    """Group the visits that go out together. Those that start in this run come first, in their order."""
    groups: dict[tuple[bool, str], list[PredictedVisit]] = {}
    for visit in sorted(visits, key=lambda each: each.waits is not None):
        batch = visit.candidate.plan.batch
        groups.setdefault((visit.waits is None, batch.key if batch else visit.candidate.name), []).append(visit)
    return list(groups.values())


def evicted_pods(candidate: Candidate) -> list[Pod]:
    """Return the pods that the visit evicts, at once or after `drain.evict_after`."""
    if (drain := candidate.drain) is None or (drain.lasting_obstacle and not candidate.options.reserves):
        return []
    return drain.to_evict + (drain.jobs if candidate.evicts_at and not drain.lasting_obstacle else [])


def describe_batch(batch: Batch) -> Json:
    candidates, waits = [visit.candidate for visit in batch], batch[0].waits
    jobs = {(job["name"], job["action"]): job for candidate in candidates for job in _jobs(candidate)}
    counts = list(map(_gpus, candidates))
    return {
        "nodes": [each.name for each in candidates],
        "gpus": sum(counts) if all(counts) else None,
        "changes": list(dict.fromkeys(action.summary for each in candidates for action in each.plan.actions)),
        "waits": waits.code.value if waits and waits.code else None,
        "jobs": list(jobs.values()),
    }


def _jobs(candidate: Candidate) -> list[Json]:
    drain, deadline = candidate.drain, candidate.evicts_at
    spared = [pod for pod in (drain.running if drain else ()) if drain and pod in drain.jobs]
    evicted = [pod for pod in evicted_pods(candidate) if pod not in spared]
    return [
        {
            "name": job.name,
            "action": action,
            "evicted_after": format_timestamp(deadline) if deadline and action == "wait" else None,
            "nodes": max(len(job.nodes), 1),
            "running_since": format_timestamp(job.started),
            "ends_by": format_timestamp(job.ends_by) if job.ends_by else None,
            "facts": job.facts(candidate.node.gpu.now),
        }
        for action, pods in (("wait", spared), ("evict", evicted))
        for job, _ in candidate.index.grouped(pods)
    ]


def estimate(batches: Sequence[Batch], total: int) -> Json:
    """Return the most that these batches take out at once, and how long those that start in this run should take.

    `total` is the cluster's number of GPU nodes.
    """
    candidates = [visit.candidate for batch in batches for visit in batch]
    most_nodes = _most_nodes_out(batches, total)
    counts = list(map(_gpus, candidates))  # a node that does not say counts like the largest
    durations = _Durations(candidates)
    seconds = _makespan([batch for batch in batches if batch[0].waits is None], durations, total)
    return {
        "most_nodes_out": most_nodes,
        "most_gpus_out": sum(sorted((count or max(counts) for count in counts), reverse=True)[:most_nodes]),
        "seconds": round(seconds),
        "basis": durations.basis,
    }


def _gpus(candidate: Candidate) -> int:
    return physical_gpus(candidate.node.gpu) or 0


def _most_nodes_out(batches: Sequence[Batch], total: int) -> int:
    """Return a bound that holds in any order. Reserved nodes fall idle whatever `max_parallel` says."""
    options = [visit.candidate.options for batch in batches for visit in batch]
    room = max(own.max_unavailable.of(total) for own in options)
    if reserving := [own for own in options if own.reserves]:
        return min(
            len(options), max(room, *(own.max_reserved.of(total) if own.max_reserved else 0 for own in reserving))
        )
    largest = sorted(map(len, batches), reverse=True)[: max(own.max_parallel for own in options)]
    return min(room, sum(largest))


class _Durations:
    """Gives the seconds of a visit, and remembers what they rest on."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        built = (install_times(each.node.gpu)[0] for each in candidates)
        self._builds = [seconds for seconds in built if seconds and seconds >= LEAST_BUILD]
        self._median = statistics.median(self._builds or [0])
        self._assumed: dict[tuple[float, str], None] = {}
        self._measured = ""

    def of(self, candidate: Candidate) -> float:
        test = candidate.options.acceptance_test
        tested = self._assume(BY_TEST.get(test.preset, (test.timeout, "the test"))) if test and test.image else 0
        return self._assume(VISIT) + sum(map(self._of_action, candidate.plan.actions)) + tested

    def _of_action(self, action: Action) -> float:
        if action.goal.kind != DRIVER or not self._builds:
            return self._assume(REBOOT if action.reboots else BY_KIND[action.goal.kind])
        self._measured = (
            f"{format_duration(self._median)} for a driver, the median of {counted(len(self._builds), 'last start')}"
        )
        return self._median

    def _assume(self, row: tuple[float, str]) -> float:
        self._assumed[row] = None
        return row[0]

    @property
    def basis(self) -> str:
        assumed = listed((f"{format_duration(seconds)} for {what}" for seconds, what in self._assumed), 10)
        return "; ".join(filter(None, (self._measured, assumed and f"assumed are {assumed}")))


def _makespan(batches: Sequence[Batch], durations: _Durations, total: int) -> float:
    """Return when the last batch ends, if each starts as soon as the budget and its canary allow."""
    running: list[tuple[float, int]] = []  # the end of each batch, and its number of nodes
    proven_at: dict[Goal, float] = {}
    now = end = 0.0
    for batch in batches:
        options, goals = batch[0].candidate.options, Counter(g for visit in batch for g in visit.candidate.plan.goals)
        seconds = max(durations.of(visit.candidate) for visit in batch)
        now = max(now, *(proven_at.get(goal, 0) for goal in goals))
        room = options.max_unavailable.of(total)
        while running and (len(running) >= options.max_parallel or sum(n for _, n in running) + len(batch) > room):
            now = max(now, heapq.heappop(running)[0])
        unproven = [goal for goal in goals if goal not in proven_at]
        proven_at.update(dict.fromkeys(unproven, now + seconds))
        seconds *= 2 if any(goals[goal] > 1 for goal in unproven) else 1  # the batch's first node goes alone
        heapq.heappush(running, (now + seconds, len(batch)))
        end = max(end, now + seconds)
    return end
