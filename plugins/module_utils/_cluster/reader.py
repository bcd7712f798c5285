"""What a snapshot leaves out because it is costly: logs, Events and users' pods. Read only where it matters."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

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
from .._gpu.occupants import Occupants, is_launched_by_us
from .._gpu.operands import operand_of
from .._gpu.supply.kinds import unknown_resources
from .._gpu.supply.resources import gpu_resources
from .._kube.api.client import Client, Scope, on_node
from .._kube.api.errors import unless_forbidden
from .._kube.api.resources import DAEMONSETS, EVENTS, PODS, Resource
from .._kube.objects import DaemonSet, Event, Object, parse_label_times
from .._kube.own_pod import OwnPod
from .._kube.pods import Container, Pod
from .._kube.workloads.disruption import BUDGETS, Budget
from .._kube.workloads.job_kinds import job_keys, namespace_of
from .._kube.workloads.jobs import NO_JOBS, Jobs
from .dra import ClaimReader
from .hardware import HardwareReader
from .jobs import JobReader
from .mig_managers import MigManagers
from .workloads import Workloads

EVENTS_FRESH_FOR = 10
NO_LOG = "unable to retrieve container logs for"  # a kubelet sends this as if it were the log
FAILED = Scope(fields="status.phase=Failed")
LABEL_TIMES = Resource("v1", "nodes", parse_label_times)


class ClusterReader(DiagnosisSource):
    def __init__(self, client: Client, deep_health: bool = False) -> None:
        self._client = client
        self._logs: dict[tuple[str, str, int, str], tuple[float, str]] = {}
        self._pods: dict[Scope, tuple[float, Sequence[Pod] | None]] = {}
        self._label_times: dict[tuple[str, str], dict[str, float]] = {}
        self._events: dict[tuple[str, str], tuple[float, Sequence[Event]]] = {}
        self._fleet = Fleet({}, 0)
        self._examined: dict[str, tuple[GpuNode, Diagnosis | None, Hardware]] = {}
        self._planned: Workloads | None = None
        self._budgets: Sequence[Budget] | None = None
        self._plugin_pods: dict[str, tuple[float, dict[str, Pod]]] = {}
        self._is_lost = cache(self._read_is_lost)
        self._own_pod = OwnPod.find()
        self._jobs, self._claims = JobReader(client), ClaimReader(client)
        self.mig_managers = MigManagers(client)
        self.hardware = HardwareReader(client, self, deep_health)

    def learn_from(self, fleet: Fleet) -> None:
        """Keep the fleet, so that one node's diagnosis can point to other nodes."""
        if fleet is not self._fleet:
            self._fleet, self._examined = fleet, {}
        self.hardware.learn_from(fleet)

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

    def findings_beside(self, fleet: Fleet, diagnoses: Mapping[str, Diagnosis | None]) -> list[Finding]:
        """Return what is wrong beside these nodes' diagnoses: rejected GPU pods, and broken pods that no GPU needs.

        This lists the failed pods of the whole cluster, so it is only for a report.
        """
        if not diagnoses:
            return []
        rejected = admission_findings(fleet, diagnoses, self._recent_pods(FAILED) or (), self.pods_on)
        return [*bystander_findings(fleet, diagnoses, self), *rejected]

    def log(self, pod: Pod, container: Container) -> str:
        is_running = container.state == "running"
        key = (pod.uid, container.name, container.restarts, container.state)
        if key not in self._logs or (is_running and time.monotonic() - self._logs[key][0] > EVENTS_FRESH_FOR):
            has_failed_before = bool(container.last_exit) and not container.ready if is_running else True
            earlier = (
                self._read_log(pod, container, True) if container.state != "terminated" and has_failed_before else ""
            )
            latest = self._read_log(pod, container, False) if is_running or not earlier else ""
            self._logs[key] = time.monotonic(), f"{earlier}\n{latest}"
        return self._logs[key][1]

    def _read_log(self, pod: Pod, container: Container, previous: bool) -> str:
        with suppress(FleetError):  # without a log the diagnosis is only less exact
            text = self._client.log(pod, container.name, previous)
            return "" if text.startswith(NO_LOG) else text
        return ""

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
            {node.labels[KERNEL] for node in nodes if KERNEL in node.labels and gpu_resources(node.allocatable, node)}
        )

    def daemonsets(self) -> Sequence[DaemonSet]:
        return self._fleet.daemonsets

    def pod_of(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        read_at, by_node = self._plugin_pods.get(daemonset.key, (-math.inf, {}))
        if time.monotonic() - read_at > EVENTS_FRESH_FOR:
            with unless_forbidden():
                pods = self._client.list(PODS, Scope(daemonset.namespace))
                by_node = {pod.node: pod for pod in pods if pod.daemonset == daemonset.key}
            self._plugin_pods[daemonset.key] = time.monotonic(), by_node
        return by_node.get(node.name)

    def unscheduled(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        pods = self._recent_pods(Scope(daemonset.namespace, fields="spec.nodeName=")) or ()
        return next((pod for pod in pods if (pod.daemonset, pod.meant_for) == (daemonset.key, node.name)), None)

    def pods_labelled(self, namespace: str, selector: str) -> Sequence[Pod] | None:
        return self._recent_pods(Scope(namespace, selector))

    def _recent_pods(self, scope: Scope) -> Sequence[Pod] | None:
        """Return the pods from a list that all nodes share for a few seconds, or None if we may not read them."""
        if scope not in self._pods or time.monotonic() - self._pods[scope][0] > EVENTS_FRESH_FOR:
            found = None
            with unless_forbidden():
                found = self._client.list(PODS, scope)
            self._pods[scope] = time.monotonic(), found
        return self._pods[scope][1]

    def labelled_at(self, node: GpuNode, label: str) -> float | None:
        key = (node.name, node.node.version)
        if key not in self._label_times:
            found = self._client.get(LABEL_TIMES, node.name)
            self._label_times[key] = found.times if found else {}
        return self._label_times[key].get(label)

    def pods_on(self, name: str) -> Sequence[Pod]:
        return self._client.list(PODS, on_node(name))

    def begin_plan(self, snapshot: Fleet) -> None:
        """Have all steps of a plan share one read of the users' pods, until the next snapshot."""
        self.learn_from(snapshot)
        self._planned = Workloads(self._client, len(snapshot.nodes), snapshot)

    def occupants_of_each(self, names: Iterable[str], fresh: bool = True) -> dict[str, Occupants]:
        """Return the pods on each node. Unless they must be `fresh`, they are those that the plan has read."""
        return self.occupants_by_node(self._workloads(fresh).on_nodes(list(names)))

    def occupants_with_jobs(
        self, names: Iterable[str], awaited: Iterable[str] = (), fresh: bool = True
    ) -> dict[str, Occupants]:
        """Return the pods on each node, with all pods of their jobs and of the `awaited` ones.

        A job may span nodes, but not namespaces.
        """
        workloads = self._workloads(fresh)
        by_node = workloads.on_nodes(list(names))
        running = (pod for pods in by_node.values() for pod in pods if not (pod.finished or operand_of(pod.labels)))
        namespaces = {pod.namespace for pod in running if job_keys(pod)}.union(filter(None, map(namespace_of, awaited)))
        return self.occupants_by_node(by_node, self.jobs_of(workloads.in_namespaces(namespaces)))

    def _workloads(self, fresh: bool) -> Workloads:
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
