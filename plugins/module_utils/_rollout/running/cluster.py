"""The loop's Clock and Cluster for a real API server. This is all of the engine's I/O, and its only threads."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Callable

from ..._cluster.context import Context
from ..._cluster.heartbeats import Heartbeats
from ..._cluster.live import LiveFleet
from ..._cluster.snapshot import read_gpu_node
from ..._cluster.workloads import UNFINISHED
from ..._common.errors import FleetError
from ..._common.outcome import Finding, Severity
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.occupants import Occupants
from ..._kube.api.client import CONCURRENCY, Client, Scope, on_node
from ..._kube.api.deadline import in_background
from ..._kube.api.events import record_event
from ..._kube.api.mirror import Mirror
from ..._kube.api.resources import DAEMONSETS, NODES, PODS
from ..._kube.objects import Json, Node
from ..._kube.pods import Pod
from ..._kube.workloads.jobs import NO_JOBS
from ..interfaces import NodeChange, R
from ..permissions import Permissions, require, to_carry_out, to_follow_slices, to_take_nodes
from ..scheduling.candidate import Candidate
from ..scheduling.others import locked_nodes, may_hold_lock
from ..stored.ledger import StateStore
from ..stored.marks import patched
from ..stored.progress import Progress
from ..stored.record import Phase, Record, readable_record
from ..stored.state import Failure, SharedState
from ..visiting.launched import CONTAINER, Launch
from ..visiting.launcher import launch_pod

CATCH_UP = 10  # seconds for the watch to show our own write, after which the nodes are listed again
LOG_LINES = 20_000  # DCGM's report on eight GPUs has thousands
CORDONED = Scope(fields="spec.unschedulable=true")


class ServerClock:
    def __init__(self, client: Client) -> None:
        self._client = client

    def now(self) -> float:
        return self._client.now()

    def monotonic(self) -> float:
        return time.monotonic()


class KubernetesCluster:
    """Implements Cluster. Use it as a context manager, which ends its watches and gives up the run's lease."""

    def __init__(self, context: Context, first: Fleet, run: str) -> None:
        self._context, self._client, self._reader, self._run = context, context.client, context.reader, run
        self._occupancy = context.reader.occupancy
        self._store, self._open = StateStore(context.client), ExitStack()
        self._first, self._namespace = replace(first, pool_members=frozenset()), first.operator_namespace
        self._lock_holders = list(filter(may_hold_lock, first.daemonsets))
        self._pods: dict[str, Mirror[Pod]] = {}
        self._jobs, self._jobs_edition = NO_JOBS, -1
        self._granted: Permissions = frozenset()
        self._is_announced = False
        self._current_at = -math.inf
        self._waiter = threading.local()
        self._evictions = threading.Semaphore(CONCURRENCY)

    def __enter__(self) -> KubernetesCluster:
        return self

    def __exit__(self, *exception: Any) -> None:
        for name in list(self._pods):
            self.stop_watching(name)
        self._open.close()

    @cached_property
    def _live(self) -> LiveFleet:
        return self._open.enter_context(LiveFleet(self._client, self._first))

    @cached_property
    def _heartbeats(self) -> Heartbeats:
        return self._open.enter_context(closing(Heartbeats(self._client)))

    @cached_property
    def _all_pods(self) -> Mirror[Pod]:
        mirror = Mirror(self._client, PODS, UNFINISHED, self._live.changed, group_by=lambda pod: pod.node)
        return self._open.enter_context(closing(mirror))

    def cached_fleet(self) -> Fleet:
        return self._live.fleet()

    def cached_nodes(self) -> Sequence[Node]:
        return self._live.nodes()

    def cache_age(self) -> float:
        return time.monotonic() - self._current_at

    def cached_node(self, name: str) -> GpuNode | None:
        return self._live.gpu_node(name)

    def cached_occupants(self, name: str) -> Occupants:
        if name not in self._pods:
            self._pods[name] = Mirror(self._client, PODS, on_node(name), self._live.changed)
        return self._occupancy.occupants(self._pods[name].all())

    def cached_workloads(self, names: Collection[str]) -> Mapping[str, Occupants]:
        mirror = self._all_pods
        with self._live.changed:
            edition, pods, on_nodes = mirror.edition, mirror.all(), {name: mirror.group(name) for name in names}
        if edition != self._jobs_edition:
            self._jobs, self._jobs_edition = self._occupancy.jobs_of(pods), edition
        return self._occupancy.occupants_by_node(on_nodes, self._jobs)

    def cached_pod_uids(self, names: Collection[str]) -> set[str]:
        return {pod.uid for name in names for pod in self._all_pods.group(name)}

    def stop_watching(self, name: str) -> None:
        if pods := self._pods.pop(name, None):
            pods.close()

    def heartbeats(self, name: str) -> int | None:
        return self._heartbeats.renewals(name)

    def read_node(self, name: str) -> GpuNode | None:
        return read_gpu_node(self._client, name, self._first, self._live.operator())

    def read_occupied_node(self, name: str) -> tuple[GpuNode, Occupants] | None:
        self._occupancy.forget_budgets()
        pods = self._occupancy.pods_on(name)
        node = read_gpu_node(self._client, name, self._first, self._live.operator(), pods)
        return (node, self._occupancy.occupants(pods)) if node else None

    def read_cordoned_nodes(self) -> Sequence[Node]:
        return list(map(self._live.completed, self._client.list(NODES, CORDONED)))

    def read_occupants(self, names: Collection[str]) -> Mapping[str, Occupants]:
        self._occupancy.forget_budgets()
        return self._occupancy.occupants_of_each(names)

    def read_workloads(self, names: Collection[str]) -> Mapping[str, Occupants]:
        self._occupancy.forget_budgets()
        return self._occupancy.occupants_with_jobs(names)

    def read_state(self) -> SharedState:
        holders = (self._client.get(DAEMONSETS, each.name, each.namespace) for each in self._lock_holders)
        return replace(self._store.read_leniently(), locked=locked_nodes(filter(None, holders)))

    def diagnose(self, node: GpuNode) -> Diagnosis | None:
        return self._reader.diagnose(node)

    def require_permissions(self, candidates: Sequence[Candidate]) -> None:
        needed = to_take_nodes(self._namespace).union(*(to_carry_out(each, self._namespace) for each in candidates))
        needed |= to_follow_slices() if self._first.slices else frozenset()
        if untested := needed - self._granted:
            require(self._client, untested)
            self._granted |= untested

    def announce_run(self) -> None:
        if not self._is_announced:
            self._store.prepare()
            self._open.enter_context(self._store.run_lease(self._run).held())
            self._is_announced = True

    @contextmanager
    def claim_lease(self) -> Iterator[Callable[[], bool] | None]:
        lease = self._store.claim_lease(self._run)
        with lease.held_if_free() as is_ours:
            yield lease.is_unbroken if is_ours else None

    def update_node(self, known: Node, change: NodeChange, retries: bool = True) -> Node | None:
        update = self._client.update if retries else self._client.update_once
        sent_at, attempts = time.monotonic(), []

        def attempt(node: Node) -> Json | None:
            attempts.append((node, patch := change(node if node is known else self._live.completed(node))))
            return patch

        written = update(NODES, known, attempt)
        if written and written.version != known.version:
            if not self._live.await_node(written, CATCH_UP):
                self._live.list_nodes_again()
            if _is_result_of(written, *attempts[-1]):
                self._current_at = sent_at
        return written and self._live.completed(written)

    def remember(self, failure: Failure) -> None:
        self._store.remember(failure)

    def forget(self, is_over: Callable[[Failure], bool]) -> None:
        self._store.forget(is_over)

    def update_progress(self, edit: Callable[[Sequence[Progress]], Sequence[Progress]]) -> None:
        self._store.update_progress(edit)

    def evict(self, pod: Pod, bypasses_budgets: bool) -> str | None:
        with self._evictions:
            if not bypasses_budgets:
                return self._client.evict(pod)
            self._client.delete(PODS, pod)
            return None

    def delete(self, pod: Pod, force: bool = False) -> None:
        self._client.delete(PODS, pod, force)

    def launch(self, launch: Launch) -> Pod:
        return launch_pod(
            self._client, launch, self._run, self._first.slices.api_version if self._first.slices else None
        )

    def read_log(self, pod: Pod) -> str:
        return self._client.log(pod, CONTAINER, lines=LOG_LINES)

    def record_event(self, node: Node, record: Record | None, message: str) -> None:
        record_transition(self._context, node, record, message)

    def start(self, call: Callable[[], R]) -> Future[R]:
        task = in_background(call)
        task.add_done_callback(lambda _: self._live.changed.announce())
        return task

    def wait(self) -> None:
        changes = self._live.changed
        changes.wait_for_change_after(getattr(self._waiter, "seen", 0), 1)
        self._waiter.seen = changes.count


def _is_result_of(node: Node, before: Node, patch: Json | None) -> bool:
    """Return whether our patch made this version. After a conflict the version is another's, and may be old."""
    if patch is None or node.version == before.version:
        return False
    return readable_record(node) == readable_record(patched(before, patch))


def record_transition(context: Context, node: Node, record: Record | None, message: str) -> None:
    """Record an Event that is named after the node's new state.

    No work depends on an Event, so a failure only warns.
    """
    reason = f"GpuFleet{record.phase.value.title() if record else 'Released'}"
    try:
        record_event(context.client, node, reason, message, bool(record and record.phase is Phase.FAILED))
    except FleetError as error:
        remedy = "The work itself is not affected. Allow this identity to create Events in the namespace default."
        context.outcome.note(Finding("events-not-recorded", Severity.WARNING, "events", str(error), remedy))
