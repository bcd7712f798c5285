"""What a snapshot leaves out because it is costly: logs and users' pods. Both are read only where they matter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from .._common.errors import FleetError
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.diagnosis.chain import diagnose
from .._gpu.diagnosis.driver_pod import failing_container
from .._gpu.fleet import GpuNode
from .._gpu.labels import MIG_STATE
from .._gpu.mig.manager import PAUSED_BY_MANAGER, ManagerLog, resuming
from .._gpu.occupants import Occupants, is_for_gpu
from .._gpu.operands import Operand, operand_of
from .._kube.client import CONCURRENCY, Client, on_node
from .._kube.disruption import BUDGETS, Budget
from .._kube.errors import unless_forbidden
from .._kube.objects import Pod
from .._kube.own_pod import OwnPod
from .._kube.resources import CLAIM_VERSIONS, DAEMONSETS, PODS
from .mig_managers import MigManagers


class Evidence:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._logs: dict[tuple[str, str, int, bool], str] = {}
        self._budgets: Sequence[Budget] | None = None
        self._is_gpu_claim, self._is_lost = cache(self._read_is_gpu_claim), cache(self._read_is_lost)
        self._own_pod = OwnPod.find()
        self.mig_managers = MigManagers(client)

    def diagnose(self, node: GpuNode) -> Diagnosis | None:
        is_troubled = node.labels.get(MIG_STATE) in ("pending", "failed", "rebooting") or resuming(
            node.node, PAUSED_BY_MANAGER
        )
        return diagnose(node, self._driver_log(node), self.mig_managers.log(node) if is_troubled else ManagerLog())

    def _driver_log(self, node: GpuNode) -> str:
        pod = node.pod(Operand.DRIVER)
        failing = failing_container(pod) if pod and node.node.ready else None
        if not pod or not failing:
            return ""
        has_moved_on = "terminated" not in failing.state
        key = (pod.uid, failing.name, failing.restarts, has_moved_on)
        if key not in self._logs:
            self._logs[key] = ""
            with suppress(FleetError):  # without a log the diagnosis is only less exact
                self._logs[key] = self._client.log(pod, failing.name, previous=has_moved_on)
        return self._logs[key]

    def pods_on(self, name: str) -> Sequence[Pod]:
        return self._client.list(PODS, on_node(name))

    def occupants_of_each(self, names: Iterable[str]) -> dict[str, Occupants]:
        wanted = list(names)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return dict(zip(wanted, map(self.occupants, pool.map(self.pods_on, wanted))))

    def occupants(self, pods: Iterable[Pod], afresh: bool = False) -> Occupants:
        """These pods, with what must be known to judge them. Only the budgets change often enough to read afresh."""
        running = [pod for pod in pods if not pod.finished]
        claims = {key for pod in running for key in pod.claims}
        daemonsets = {pod.daemonset for pod in running if pod.daemonset and not operand_of(pod.labels)}
        if afresh or self._budgets is None:
            self._budgets = ()
            with unless_forbidden():  # then a budget shows only when it refuses an eviction
                self._budgets = self._client.list(BUDGETS)
        return Occupants(
            running,
            self._client.now(),
            gpu_claims=frozenset(filter(self._is_gpu_claim, claims)),
            lost_daemonsets=frozenset(filter(self._is_lost, daemonsets)),
            budgets=self._budgets,
            own=self._own_pod,
        )

    def _read_is_gpu_claim(self, key: str) -> bool:
        """In doubt it is, since the other mistake would pull a GPU from under a job."""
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
