"""Queries a node's MIG manager, by reading its log and by running nvidia-mig-parted in its pod."""

from __future__ import annotations

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .._common.errors import FleetError
from .._gpu.fleet import GpuNode
from .._gpu.labels import MIG_CONFIG, MIG_STATE
from .._gpu.mig.manager import CONTAINER, ManagerLog
from .._gpu.mig.sources import file_in_pod
from .._gpu.operands import Operand
from .._kube.api.client import CONCURRENCY, Client
from .._kube.api.remote_command import Completed, run_command
from .._kube.pods import Pod
from .recent import Recent

FRESH_FOR = 5
ASSERT_TIMEOUT = 30


class MigManagers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._logs: Recent[ManagerLog] = Recent(FRESH_FOR)
        self._answers: dict[tuple[str, ...], bool] = {}

    def log(self, node: GpuNode, fresh_for: float = FRESH_FOR) -> ManagerLog:
        """Return what the MIG manager's log shows, from a cache that is at most `fresh_for` seconds old.

        The log is read again whenever the node's MIG labels change, so it is never older than those labels.
        """
        pod = node.pod(Operand.MIG_MANAGER)
        if not pod or not pod.ready or not node.node.ready:
            return ManagerLog()
        key = (pod.uid, node.labels.get(MIG_CONFIG), node.labels.get(MIG_STATE))
        return self._logs.get(key, lambda: self._read_log(pod), fresh_for)

    def read_ahead(self, nodes: Iterable[GpuNode]) -> None:
        """Read the logs of these nodes' managers side by side, unless they have been read."""
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(lambda node: self.log(node, math.inf), nodes))

    def _read_log(self, pod: Pod) -> ManagerLog:
        text = ""
        with suppress(FleetError):  # without the log we only wait longer, and report less detail
            text = self._client.log(pod, CONTAINER, timestamps=True)
        return ManagerLog.parse(text, self._client.now())

    def run(self, node: GpuNode, action: str, config: str, seconds: float) -> Completed:
        """Run an action of nvidia-mig-parted, such as `assert`, for the config in the node's MIG manager pod."""
        pod = node.pod(Operand.MIG_MANAGER)
        if not pod or not node.operator:
            raise FleetError(f"{node.name} has no MIG manager pod to run nvidia-mig-parted in.")
        command = ["nvidia-mig-parted", "-d", action, "-f", file_in_pod(node.operator, node.name), "-c", config]
        return run_command(self._client, pod, CONTAINER, command, seconds)

    def has_lost(self, node: GpuNode, config: str) -> bool:
        """Return whether nvidia-mig-parted reports that the GPUs do not have the config's layout.

        The answer is cached until the node's operand pods change.
        """
        key = (config, *sorted(f"{pod.uid} {pod.ready_changed}" for pod in node.pods))
        if key not in self._answers:
            self._answers[key] = False
            with suppress(FleetError):  # on failure, the node's resources show the loss a minute later
                self._answers[key] = "not currently applied" in self.run(node, "assert", config, ASSERT_TIMEOUT).output
        return self._answers[key]
