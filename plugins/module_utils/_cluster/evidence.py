"""What a snapshot leaves out because it is costly: logs and users' pods. Both are read only where they matter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .._common.errors import FleetError
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.diagnosis.chain import diagnose
from .._gpu.diagnosis.driver_pod import failing_container
from .._gpu.fleet import GpuNode
from .._gpu.operands import Operand
from .._kube.client import CONCURRENCY, Client, on_node
from .._kube.objects import Pod
from .._kube.resources import PODS


class Evidence:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._logs: dict[tuple[str, str, int, bool], str] = {}

    def diagnose(self, node: GpuNode) -> Diagnosis | None:
        pod = node.pod(Operand.DRIVER)
        failing = failing_container(pod) if pod and node.node.ready else None
        if not pod or not failing:
            return diagnose(node)
        has_moved_on = "terminated" not in failing.state
        key = (pod.uid, failing.name, failing.restarts, has_moved_on)
        if key not in self._logs:
            self._logs[key] = ""
            with suppress(FleetError):  # without a log the diagnosis is only less exact
                self._logs[key] = self._client.log(pod, failing.name, previous=has_moved_on)
        return diagnose(node, self._logs[key])

    def pods_on(self, name: str) -> Sequence[Pod]:
        return self._client.list(PODS, on_node(name))

    def pods_on_each(self, names: Iterable[str]) -> dict[str, Sequence[Pod]]:
        wanted = list(names)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return dict(zip(wanted, pool.map(self.pods_on, wanted)))
