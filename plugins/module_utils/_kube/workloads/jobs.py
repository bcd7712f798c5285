"""Groups a cluster's pods into jobs, and describes them for people."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from ..._common.groups import linked_groups
from ..._common.text import listed
from ..._common.times import format_age, format_timestamp, parse_timestamp
from ..pods import Pod
from .job_kinds import SLURM_DEADLINE, gang_keys, is_service, is_slurmd, job_keys


@dataclass(frozen=True, eq=False)
class Job:
    """The unfinished pods of one job. Each replica of a service is a job of its own, and so is a bare pod."""

    name: str  # such as `JobSet ml/train`
    pods: tuple[Pod, ...]
    ends_by: float | None = None  # if it states a deadline

    @cached_property
    def nodes(self) -> frozenset[str]:
        return frozenset(pod.node for pod in self.pods if pod.node)

    @cached_property
    def started(self) -> float:
        return min(pod.started for pod in [pod for pod in self.pods if pod.node] or self.pods)

    @cached_property
    def is_shared(self) -> bool:
        """Return whether the name stands for the job also after its pods have been replaced."""
        return bool(job_keys(self.pods[0]))

    @property
    def is_service(self) -> bool:
        return is_service(self.pods[0])

    @cached_property
    def is_running_gang(self) -> bool:
        return any(pod.node and not pod.terminating and gang_keys(pod) for pod in self.pods)

    @cached_property
    def unplaced(self) -> list[Pod]:
        """Return the pods that the running part of a gang waits for, and that fit on no node."""
        return [pod for pod in self.pods if pod.is_unschedulable] if self.is_running_gang else []

    def facts(self, now: float) -> list[str]:
        end = f"ends by {format_timestamp(self.ends_by)}" if self.ends_by else "never ends" * self.is_service
        size = f"on {len(self.nodes)} nodes" * (len(self.nodes) > 1)
        # A slurmd's age says nothing about its jobs.
        age = "" if is_slurmd(self.pods[0]) else f"running for {format_age(now - self.started)}"
        return list(filter(None, (size, age, end)))


class Jobs:
    """The jobs of these pods. `deadlines` holds the deadlines of the pods' owners, by the names of `job_keys`."""

    def __init__(self, pods: Iterable[Pod] = (), deadlines: Mapping[str, float] | None = None) -> None:
        self._deadlines = deadlines or {}
        self._by_key: dict[str, Job] = {}
        keys = {pod.key: (pod, own) for pod in pods if not pod.finished and (own := job_keys(pod))}
        for group in linked_groups(keys.values(), lambda entry: entry[1]):
            names = [own for _, own in group]
            job = self._job(names[0][0], [pod for pod, _ in group])
            self._by_key.update({key: job for own in names for key in own})

    def named(self, name: str) -> Job | None:
        return self._by_key.get(name)

    def of(self, pod: Pod) -> Job:
        """Return the pod's job. A pod that is newer than this index is a job by itself."""
        keys = job_keys(pod)
        known = next((self._by_key[key] for key in keys if key in self._by_key), None)
        return known or self._job(keys[0] if keys else _name_of_single(pod), [pod])

    def grouped(self, pods: Iterable[Pod]) -> list[tuple[Job, list[Pod]]]:
        """Return the jobs of these pods, the oldest first, each with those of the pods that belong to it."""
        jobs: dict[str, Job] = {}
        members = defaultdict(list)
        for pod in pods:
            job = self.of(pod)
            key = job.name if job.is_shared else pod.key
            jobs.setdefault(key, job)
            members[key].append(pod)
        return sorted(((job, members[key]) for key, job in jobs.items()), key=lambda each: each[0].started)

    def describe(self, pods: Iterable[Pod], now: float) -> str:
        """Describe the jobs of these pods, as in `Job ml/train (on 4 nodes, running for 2d3h)`."""
        return listed(dict.fromkeys(_with_facts(job.name, job.facts(now)) for job, _ in self.grouped(pods)), 3)

    def describe_pods(self, pods: Iterable[Pod], now: float) -> str:
        """Describe these pods, as in `ml/train-0 (Job ml/train, on 4 nodes, running for 2d3h)`."""
        return listed(
            _with_facts(listed(pod.key for pod in own), [job.name] * (job.name != own[0].key) + job.facts(now))
            for job, own in self.grouped(pods)
        )

    def _job(self, name: str, pods: list[Pod]) -> Job:
        ends = [self._deadline_of(pod) for pod in pods if pod.node]
        return Job(name, tuple(pods), max(filter(None, ends), default=None) if all(ends) else None)

    def _deadline_of(self, pod: Pod) -> float | None:
        stated = [pod.ends_by, *(self._deadlines.get(key) for key in (job_keys(pod) if self._deadlines else ()))]
        if SLURM_DEADLINE in pod.annotations:
            with suppress(ValueError):
                stated.append(parse_timestamp(pod.annotations[SLURM_DEADLINE]))
        return min(filter(None, stated), default=None)


NO_JOBS = Jobs()


def _with_facts(subject: str, facts: list[str]) -> str:
    return f"{subject} ({', '.join(facts)})" if facts else subject


def _name_of_single(pod: Pod) -> str:
    if is_slurmd(pod):
        return f"Slurm's jobs in {pod.key}"
    template = pod.labels.get("pod-template-hash")
    if pod.controller == "ReplicaSet" and template:
        return f"Deployment {pod.namespace}/{pod.owner_name.removesuffix('-' + template)}"
    return f"{pod.controller} {pod.namespace}/{pod.owner_name}" if is_service(pod) and pod.owner_name else pod.key
