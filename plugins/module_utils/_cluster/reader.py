"""Diagnoses nodes, reading the logs and Events that a snapshot leaves out because they are costly."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .._common.errors import FleetError
from .._common.outcome import Finding
from .._gpu.diagnosis.admission import admission_findings
from .._gpu.diagnosis.bystanders import bystander_findings
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.diagnosis.chain import diagnose
from .._gpu.diagnosis.source import DiagnosisSource
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.health.signs import Hardware
from .._gpu.health.verdict import joined, judge
from .._gpu.labels import DRIVER_VERSION, KERNEL, MIG_STATE
from .._gpu.mig.manager import PAUSED_BY_MANAGER, ManagerLog, resuming
from .._gpu.supply.resources import gpu_resources
from .._kube.api.client import CONCURRENCY, Client, Scope
from .._kube.api.errors import unless_forbidden
from .._kube.api.resources import EVENTS, PODS, Resource
from .._kube.objects import DaemonSet, Event, Object, parse_label_times
from .._kube.pods import Container, Pod
from .hardware import HardwareReader
from .mig_managers import MigManagers
from .occupancy import OccupantReader
from .recent import Recent

FRESH_FOR = 10  # seconds
NO_LOG = "unable to retrieve container logs for"  # a kubelet sends this as if it were the log
FAILED = Scope(fields="status.phase=Failed")
LABEL_TIMES = Resource("v1", "nodes", parse_label_times)


class ClusterReader(DiagnosisSource):
    """Supplies a diagnosis with its evidence, and holds the readers of MIG managers, hardware and occupants."""

    def __init__(self, client: Client, deep_health: bool = False) -> None:
        self._client, self._fleet = client, Fleet({}, 0)
        self._logs: Recent[str] = Recent(FRESH_FOR)
        self._pods: Recent[Sequence[Pod] | None] = Recent(FRESH_FOR)
        self._events: Recent[Sequence[Event]] = Recent(FRESH_FOR)
        self._plugin_pods: Recent[dict[str, Pod]] = Recent(FRESH_FOR)
        self._label_times: Recent[dict[str, float]] = Recent(math.inf)
        self._examined: dict[str, tuple[GpuNode, Diagnosis | None, Hardware]] = {}
        self.occupancy = OccupantReader(client)
        self.mig_managers = MigManagers(client)
        self.hardware = HardwareReader(client, self, deep_health)

    def learn_from(self, fleet: Fleet) -> None:
        """Keep the fleet, so that one node's diagnosis can point to other nodes."""
        if fleet is not self._fleet:
            self._fleet, self._examined = fleet, {}
        self.hardware.learn_from(fleet)
        self.occupancy.learn_from(fleet)

    def diagnose(self, node: GpuNode) -> Diagnosis | None:
        return self.examine(node)[0]

    def examine(self, node: GpuNode) -> tuple[Diagnosis | None, Hardware]:
        """Return what keeps the node's GPUs from working, and the verdict on its hardware.

        The answer stands for as long as the caller asks with the very same view of the node.
        """
        if node.name not in self._examined or self._examined[node.name][0] is not node:
            software = diagnose(node, self)
            hardware = judge(node, software, self.hardware)
            self._examined[node.name] = node, joined(node, software, hardware), hardware
        return self._examined[node.name][1:]

    def examine_ahead(self, nodes: Sequence[GpuNode]) -> None:
        """Examine side by side the nodes that look unwell, since each takes requests for its logs and Events."""
        self.hardware.read_ahead(nodes)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(self.examine, filter(_looks_unwell, nodes)))

    def findings_beside(self, fleet: Fleet, diagnoses: Mapping[str, Diagnosis | None]) -> list[Finding]:
        """Return what is wrong beside these nodes' diagnoses: rejected GPU pods, and broken pods that no GPU needs.

        This lists the failed pods of the whole cluster, so it is only for a report.
        """
        if not diagnoses:
            return []
        rejected = admission_findings(fleet, diagnoses, self._recent_pods(FAILED) or (), self.occupancy.pods_on)
        return [*bystander_findings(fleet, diagnoses, self), *rejected]

    def log(self, pod: Pod, container: Container) -> str:
        key, can_grow = (pod.uid, container.name, container.restarts, container.state), container.state == "running"
        return self._logs.get(key, lambda: self._read_runs(pod, container), FRESH_FOR if can_grow else math.inf)

    def _read_runs(self, pod: Pod, container: Container) -> str:
        is_running = container.state == "running"
        has_failed_before = bool(container.last_exit) and not container.ready if is_running else True
        wants_earlier = container.state != "terminated" and has_failed_before
        earlier = self._read_log(pod, container, previous=True) if wants_earlier else ""
        latest = self._read_log(pod, container, previous=False) if is_running or not earlier else ""
        return f"{earlier}\n{latest}"

    def _read_log(self, pod: Pod, container: Container, previous: bool) -> str:
        with suppress(FleetError):  # without a log the diagnosis is only less exact
            text = self._client.log(pod, container.name, previous)
            return "" if text.startswith(NO_LOG) else text
        return ""

    def events(self, about: Object) -> Sequence[Event]:
        return self._events.get((about.uid, about.version), lambda: self._read_events(about))

    def _read_events(self, about: Object) -> Sequence[Event]:
        with unless_forbidden():
            found = self._client.list(EVENTS, Scope(about.namespace, fields=f"involvedObject.uid={about.uid}"))
            return sorted(found, key=lambda event: event.last_seen)
        return ()

    def manager_log(self, node: GpuNode) -> ManagerLog:
        is_troubled = node.labels.get(MIG_STATE) in ("pending", "failed", "rebooting")
        return self.mig_managers.log(node) if is_troubled or resuming(node.node, PAUSED_BY_MANAGER) else ManagerLog()

    def kernels_that_run(self, driver_version: str) -> Sequence[str]:
        nodes = (node for node in self._fleet.nodes.values() if node.labels.get(DRIVER_VERSION) == driver_version)
        return sorted(
            {node.labels[KERNEL] for node in nodes if KERNEL in node.labels and gpu_resources(node.allocatable, node)}
        )

    def daemonsets(self) -> Sequence[DaemonSet]:
        return self._fleet.daemonsets

    def pod_of(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        def by_node() -> dict[str, Pod]:
            pods = self._read_pods(Scope(daemonset.namespace)) or ()
            return {pod.node: pod for pod in pods if pod.daemonset == daemonset.key}

        return self._plugin_pods.get(daemonset.key, by_node).get(node.name)

    def unscheduled(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        pods = self._recent_pods(Scope(daemonset.namespace, fields="spec.nodeName=")) or ()
        return next((pod for pod in pods if (pod.daemonset, pod.meant_for) == (daemonset.key, node.name)), None)

    def pods_labelled(self, namespace: str, selector: str) -> Sequence[Pod] | None:
        return self._recent_pods(Scope(namespace, selector))

    def _recent_pods(self, scope: Scope) -> Sequence[Pod] | None:
        """Return the pods from a list that all nodes share for a few seconds, or None if we may not read them."""
        return self._pods.get(scope, lambda: self._read_pods(scope))

    def _read_pods(self, scope: Scope) -> Sequence[Pod] | None:
        with unless_forbidden():
            return self._client.list(PODS, scope)
        return None

    def labelled_at(self, node: GpuNode, label: str) -> float | None:
        def read() -> dict[str, float]:
            found = self._client.get(LABEL_TIMES, node.name)
            return found.times if found else {}

        return self._label_times.get((node.name, node.node.version), read).get(label)


def _looks_unwell(node: GpuNode) -> bool:
    return node.node.allocatable != node.node.capacity or not all(pod.ready or pod.finished for pod in node.pods)
