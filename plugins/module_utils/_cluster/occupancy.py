"""Reads what occupies nodes: the users' pods, with their jobs, claims and disruption budgets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from .._gpu.fleet import Fleet
from .._gpu.occupants import Occupants, is_launched_by_us
from .._gpu.operands import operand_of
from .._gpu.supply.kinds import unknown_resources
from .._kube.api.client import Client, on_node
from .._kube.api.errors import unless_forbidden
from .._kube.api.resources import DAEMONSETS, PODS
from .._kube.own_pod import OwnPod
from .._kube.pods import Pod
from .._kube.workloads.disruption import BUDGETS, Budget
from .._kube.workloads.job_kinds import job_keys, namespace_of
from .._kube.workloads.jobs import NO_JOBS, Jobs
from .dra import ClaimReader
from .jobs import JobReader
from .workloads import Workloads


class OccupantReader:
    def __init__(self, client: Client) -> None:
        self._client, self._fleet = client, Fleet({}, 0)
        self._planned: Workloads | None = None
        self._budgets: Sequence[Budget] | None = None
        self._is_lost = cache(self._read_is_lost)
        self._own_pod = OwnPod.find()
        self._jobs, self._claims = JobReader(client), ClaimReader(client)

    def learn_from(self, fleet: Fleet) -> None:
        """Keep the fleet, which says what resources mean a GPU."""
        self._fleet = fleet

    def begin_plan(self, snapshot: Fleet) -> None:
        """Have all steps of a plan share one read of the users' pods, until the next snapshot."""
        self._planned = Workloads(self._client, len(snapshot.nodes), snapshot)

    def pods_on(self, name: str) -> Sequence[Pod]:
        return self._client.list(PODS, on_node(name))

    def occupants_of_each(self, names: Iterable[str], fresh: bool = True) -> dict[str, Occupants]:
        """Return the pods on each node. Unless they must be `fresh`, they are those that the plan has read."""
        return self.occupants_by_node(self.workloads(fresh).on_nodes(list(names)))

    def occupants_with_jobs(
        self, names: Iterable[str], awaited: Iterable[str] = (), fresh: bool = True
    ) -> dict[str, Occupants]:
        """Return the pods on each node, with all pods of their jobs and of the `awaited` ones.

        A job may span nodes, but not namespaces.
        """
        workloads = self.workloads(fresh)
        by_node = workloads.on_nodes(list(names))
        running = (pod for pods in by_node.values() for pod in pods if not (pod.finished or operand_of(pod.labels)))
        namespaces = {pod.namespace for pod in running if job_keys(pod)}.union(filter(None, map(namespace_of, awaited)))
        return self.occupants_by_node(by_node, self.jobs_of(workloads.in_namespaces(namespaces)))

    def workloads(self, fresh: bool) -> Workloads:
        """Return the lists of pods that the plan shares, or new lists if they must be `fresh` or there is no plan."""
        return Workloads(self._client, len(self._fleet.nodes)) if fresh or self._planned is None else self._planned

    def occupants_by_node(self, pods: Mapping[str, Sequence[Pod]], jobs: Jobs = NO_JOBS) -> dict[str, Occupants]:
        """Return the occupants of several nodes, whose claims are read together."""
        self._gpu_claims(pod for own in pods.values() for pod in own if not pod.finished)
        return {name: self.occupants(own, jobs) for name, own in pods.items()}

    def forget_budgets(self) -> None:
        """Have the disruption budgets read again when they are next needed. Only they change often enough for that."""
        self._budgets = None

    def occupants(self, pods: Iterable[Pod], jobs: Jobs = NO_JOBS) -> Occupants:
        """Return these pods, with what must be known to judge them."""
        everyone = list(pods)
        running = [pod for pod in everyone if not pod.finished and not is_launched_by_us(pod)]
        daemonsets = {pod.daemonset for pod in running if pod.daemonset and not operand_of(pod.labels)}
        if (budgets := self._budgets) is None:
            budgets = ()
            with unless_forbidden():  # then a budget shows only when it refuses an eviction
                budgets = self._client.list(BUDGETS)
            self._budgets = budgets
        return Occupants(
            running,
            self._client.now(),
            gpu_claims=self._gpu_claims(running),
            lost_daemonsets=frozenset(filter(self._is_lost, daemonsets)),
            budgets=budgets,
            own=self._own_pod,
            jobs=jobs,
            further_resources=self._further_resources(running),
            admin_claims=self._claims.admin_claims(running),
            launched=list(filter(is_launched_by_us, everyone)),
        )

    def jobs_of(self, pods: Sequence[Pod]) -> Jobs:
        """Return the jobs of these pods, which must be all those of their namespaces."""
        resources = {name for pod in pods for name in pod.resources}
        return self._jobs.jobs_of(pods, self._fleet.declared.matching(resources))

    def _further_resources(self, pods: Sequence[Pod]) -> frozenset[str]:
        """Return the resources of these pods that `gpu_resources` names, and those of a supply that we do not know."""
        asking = [pod for pod in pods if pod.resources]
        nodes = map(self._fleet.gpu_node, {pod.node for pod in asking if pod.node in self._fleet.nodes})
        names = {name for pod in asking for name in pod.resources}
        return self._fleet.declared.matching(names).union(*(unknown_resources(node, names) for node in nodes))

    def _gpu_claims(self, pods: Iterable[Pod]) -> dict[str, frozenset[str]]:
        return self._claims.gpu_claims(pod for pod in pods if pod.claims and not operand_of(pod.labels))

    def _read_is_lost(self, key: str) -> bool:
        namespace, name = key.split("/")
        with unless_forbidden():
            return self._client.get(DAEMONSETS, name, namespace) is None
        return False
