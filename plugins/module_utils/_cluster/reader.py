"""What a snapshot leaves out because it is costly: logs, Events and users' pods. Read only where it matters."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from .._common.errors import FleetError
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.diagnosis.chain import diagnose
from .._gpu.diagnosis.source import DiagnosisSource
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.labels import DRIVER_VERSION, KERNEL, MIG_STATE, gpu_resources
from .._gpu.mig.manager import PAUSED_BY_MANAGER, ManagerLog, resuming
from .._gpu.occupants import Occupants, is_for_gpu
from .._gpu.operands import operand_of
from .._kube.client import CONCURRENCY, Client, Scope, on_node
from .._kube.disruption import BUDGETS, Budget
from .._kube.errors import unless_forbidden
from .._kube.job_kinds import job_keys
from .._kube.jobs import NO_JOBS, Jobs
from .._kube.objects import DaemonSet, Event, Object
from .._kube.own_pod import OwnPod
from .._kube.pods import Container, Pod
from .._kube.resources import CLAIM_VERSIONS, DAEMONSETS, EVENTS, PODS
from .jobs import JobReader
from .mig_managers import MigManagers

EVENTS_FRESH_FOR = 10
UNFINISHED = Scope(fields="status.phase!=Succeeded,status.phase!=Failed")


class ClusterReader(DiagnosisSource):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._logs: dict[tuple[str, str, int, bool], str] = {}
        self._events: dict[tuple[str, str], tuple[float, Sequence[Event]]] = {}
        self._fleet = Fleet({}, 0)
        self._budgets: Sequence[Budget] | None = None
        self._is_gpu_claim, self._is_lost = cache(self._read_is_gpu_claim), cache(self._read_is_lost)
        self._own_pod = OwnPod.find()
        self.mig_managers, self.job_reader = MigManagers(client), JobReader(client)

    def learn_from(self, fleet: Fleet) -> None:
        """Keep the fleet, so that one node's diagnosis can point to other nodes."""
        self._fleet = fleet

    def diagnose(self, node: GpuNode) -> Diagnosis | None:
        return diagnose(node, self)

    def log(self, pod: Pod, container: Container) -> str:
        has_moved_on, is_running = container.state != "terminated", container.state == "running"
        key = (pod.uid, container.name, container.restarts, has_moved_on)
        if key not in self._logs:
            parts = []
            for previous in (has_moved_on, False)[: 1 + is_running]:
                with suppress(FleetError):  # without a log the diagnosis is only less exact
                    parts.append(self._client.log(pod, container.name, previous))
            self._logs[key] = "\n".join(parts)
        return self._logs[key]

    def events(self, about: Object) -> Sequence[Event]:
        key = (about.uid, about.version)
        if key not in self._events or time.monotonic() - self._events[key][0] > EVENTS_FRESH_FOR:
            found: Sequence[Event] = ()
            with unless_forbidden():
                found = self._client.list(EVENTS, Scope(about.namespace, fields=f"involvedObject.uid={about.uid}"))
            self._events[key] = (time.monotonic(), sorted(found, key=lambda event: event.last_seen))
        return self._events[key][1]

    def manager_log(self, node: GpuNode) -> ManagerLog:
        is_troubled = node.labels.get(MIG_STATE) in ("pending", "failed", "rebooting")
        return self.mig_managers.log(node) if is_troubled or resuming(node.node, PAUSED_BY_MANAGER) else ManagerLog()

    def kernels_that_run(self, driver_version: str) -> Sequence[str]:
        nodes = (node for node in self._fleet.nodes.values() if node.labels.get(DRIVER_VERSION) == driver_version)
        return sorted(
            {node.labels[KERNEL] for node in nodes if KERNEL in node.labels and gpu_resources(node.allocatable)}
        )

    def daemonsets(self) -> Sequence[DaemonSet]:
        return self._fleet.daemonsets

    def pods_on(self, name: str) -> Sequence[Pod]:
        return self._client.list(PODS, on_node(name))

    def occupants_of_each(self, names: Iterable[str]) -> dict[str, Occupants]:
        """Return the pods on each node: by one paged list for a large part of the fleet, or else node by node."""
        wanted = list(names)
        if self._is_large_part(wanted):
            return self._among(self._client.list(PODS, UNFINISHED), wanted, NO_JOBS)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return dict(zip(wanted, map(self.occupants, pool.map(self.pods_on, wanted))))

    def occupants_with_jobs(self, names: Iterable[str], always: bool = False) -> dict[str, Occupants]:
        """Return the pods on each node, with the jobs of the whole cluster if one of them may span nodes."""
        wanted = list(names)
        if not always and not self._is_large_part(wanted):
            found = self.occupants_of_each(wanted)
            if not any(job_keys(pod) for occupants in found.values() for pod in occupants.gpu_users()):
                return found
        pods = self._client.list(PODS, UNFINISHED)
        return self._among(pods, wanted, self.job_reader.jobs_of(pods))

    def _is_large_part(self, names: Sequence[str]) -> bool:
        return len(names) > max(CONCURRENCY, len(self._fleet.nodes) / 4)

    def _among(self, pods: Iterable[Pod], names: Iterable[str], jobs: Jobs) -> dict[str, Occupants]:
        by_node: dict[str, list[Pod]] = {name: [] for name in names}
        for pod in pods:
            by_node.get(pod.node, []).append(pod)
        return {name: self.occupants(own, jobs) for name, own in by_node.items()}

    def forget_budgets(self) -> None:
        """Have the disruption budgets read again when they are next needed. Only they change often enough for that."""
        self._budgets = None

    def occupants(self, pods: Iterable[Pod], jobs: Jobs = NO_JOBS) -> Occupants:
        """Return these pods, with what must be known to judge them."""
        running = [pod for pod in pods if not pod.finished]
        claims = {key for pod in running for key in pod.claims}
        daemonsets = {pod.daemonset for pod in running if pod.daemonset and not operand_of(pod.labels)}
        if (budgets := self._budgets) is None:
            budgets = ()
            with unless_forbidden():  # then a budget shows only when it refuses an eviction
                budgets = self._client.list(BUDGETS)
            self._budgets = budgets
        return Occupants(
            running,
            self._client.now(),
            gpu_claims=frozenset(filter(self._is_gpu_claim, claims)),
            lost_daemonsets=frozenset(filter(self._is_lost, daemonsets)),
            budgets=budgets,
            own=self._own_pod,
            jobs=jobs,
        )

    def _read_is_gpu_claim(self, key: str) -> bool:
        """Return whether the claim is for a GPU. An unreadable claim counts as one, to protect its job."""
        namespace, name = key.split("/")
        with unless_forbidden():
            for claim in filter(None, (self._client.get(claims, name, namespace) for claims in CLAIM_VERSIONS)):
                return is_for_gpu(claim)
        return True

    def _read_is_lost(self, key: str) -> bool:
        namespace, name = key.split("/")
        with unless_forbidden():
            return self._client.get(DAEMONSETS, name, namespace) is None
        return False
