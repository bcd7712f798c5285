"""Reading the deadlines of the jobs that run on GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from .._gpu.occupants import Occupants
from .._kube.api.client import Client
from .._kube.api.errors import unless_forbidden
from .._kube.pods import Pod
from .._kube.workloads.job_deadlines import DEADLINE_SOURCES
from .._kube.workloads.job_kinds import job_keys
from .._kube.workloads.jobs import Jobs
from .recent import Recent

DEADLINES_FRESH_FOR = 300


class JobReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._deadlines: Recent[dict[str, float]] = Recent(DEADLINES_FRESH_FOR)

    def jobs_of(self, pods: Sequence[Pod], further_resources: frozenset[str]) -> Jobs:
        """Return the jobs of these pods. Only the kinds of job that use a GPU just now are listed."""
        everyone = Occupants(pods, 0, further_resources=further_resources)
        with_gpus = (pod for pod in pods if pod.claims or everyone.asks_for_gpu(pod))
        kinds = {key.rpartition(" ")[0] for pod in with_gpus for key in job_keys(pod)} & DEADLINE_SOURCES.keys()
        return Jobs(pods, {name: end for kind in sorted(kinds) for name, end in self._deadlines_of(kind).items()})

    def _deadlines_of(self, kind: str) -> dict[str, float]:
        return self._deadlines.get(kind, lambda: self._read_deadlines(kind))

    def _read_deadlines(self, kind: str) -> dict[str, float]:
        found = {}
        for resource in DEADLINE_SOURCES[kind]:
            with unless_forbidden():  # a deadline only improves the order of the nodes, and the report
                stating = self._client.list(resource)
                found.update({f"{kind} {o.namespace}/{o.pods_name}": o.ends_by for o in stating if o.ends_by})
        return found
