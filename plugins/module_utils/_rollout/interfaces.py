"""What the loop needs of the outside world. `running/cluster.py` and the simulation implement it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Callable, Generic, Optional, Protocol, TypeVar

from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.occupants import Occupants
from .._kube.objects import Json, Node
from .._kube.pods import Pod
from .scheduling.candidate import Candidate
from .stored.progress import Progress
from .stored.record import Record
from .stored.state import Failure, SharedState
from .visiting.launched import Launch

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
NodeChange = Callable[[Node], Optional[Json]]  # from a node to the merge patch for it, or None to leave it alone


class Clock(Protocol):
    def now(self) -> float:
        """Return the API server's time, for what is stored and for maintenance windows."""

    def monotonic(self) -> float:
        """Return seconds that never jump, for deadlines."""


class Task(Protocol, Generic[R_co]):
    """A call that runs beside the loop, as a Future does."""

    def done(self) -> bool: ...

    def result(self) -> R_co: ...


class Cluster(Protocol):
    """The loop's reads and writes. Any method may raise FleetError.

    The `cached` methods answer from watches, which may lag. The `read` methods ask the API server.
    """

    def cached_fleet(self) -> Fleet: ...

    def cached_nodes(self) -> Sequence[Node]: ...

    def cache_age(self) -> float:
        """Return the seconds since our last write to a node. The cache shows that, and every change before it."""

    def cached_node(self, name: str) -> GpuNode | None: ...

    def cached_occupants(self, name: str) -> Occupants:
        """Return the node's pods of every namespace. The first call starts to watch them."""

    def cached_workloads(self, names: Collection[str]) -> Mapping[str, Occupants]:
        """Return these nodes' pods with the cluster's jobs. The first call starts to watch all pods."""

    def cached_pod_uids(self, names: Collection[str]) -> set[str]:
        """Return the unfinished pods on these nodes, from the watch of `cached_workloads` and at much less cost."""

    def stop_watching(self, name: str) -> None:
        """End the watch that `cached_occupants` started, if there is one."""

    def heartbeats(self, name: str) -> int | None:
        """Return how many renewals of the kubelet's lease these calls have seen, or None if it has no lease."""

    def read_node(self, name: str) -> GpuNode | None: ...

    def read_occupied_node(self, name: str) -> tuple[GpuNode, Occupants] | None:
        """Return the node as `read_node` does, and its pods of every namespace, from one list of pods."""

    def read_cordoned_nodes(self) -> Sequence[Node]: ...

    def read_occupants(self, names: Collection[str]) -> Mapping[str, Occupants]: ...

    def read_workloads(self, names: Collection[str]) -> Mapping[str, Occupants]:
        """Return these nodes' pods, with their jobs."""

    def read_state(self) -> SharedState:
        """Return as much of the shared state as can be read."""

    def diagnose(self, node: GpuNode) -> Diagnosis | None: ...

    def require_permissions(self, candidates: Sequence[Candidate]) -> None:
        """Raise FleetError unless this identity may claim these nodes and carry out their plans."""

    def announce_run(self) -> None:
        """Take the run's lease, if it is not held yet, and keep it until the run ends."""

    def claim_lease(self) -> AbstractContextManager[Callable[[], bool] | None]:
        """Try to take the lease for claims. Give None if another run has it, or a test of whether it is still ours."""

    def update_node(self, known: Node, change: NodeChange, retries: bool = True) -> Node | None:
        """Compare and swap. Return the node as it now is, or None if it is gone, once the cache shows the write.

        Without `retries` the patch is sent once. If its fate is unknown, the node is read to find out.
        """

    def remember(self, failure: Failure) -> None:
        """Store a failure in the ledger, in place of an earlier failure of the same goal on the same node."""

    def forget(self, is_over: Callable[[Failure], bool]) -> None:
        """Remove the failures that are over from the ledger."""

    def update_progress(self, edit: Callable[[Sequence[Progress]], Sequence[Progress]]) -> None: ...

    def evict(self, pod: Pod, bypasses_budgets: bool) -> str | None:
        """Return None once the pod is on its way out, or why it has to stay for now."""

    def delete(self, pod: Pod, force: bool = False) -> None: ...

    def launch(self, launch: Launch) -> Pod:
        """Create a test or reboot pod, labelled with this run's id."""

    def read_log(self, pod: Pod) -> str:
        """Return the log of a pod that we launched."""

    def record_event(self, node: Node, record: Record | None, message: str) -> None:
        """Record an Event that is named after the node's new state. This never raises."""

    def start(self, call: Callable[[], R]) -> Task[R]:
        """Run a call beside the loop. Its end counts as a change."""

    def wait(self) -> None:
        """Wait for a change since the caller last waited, for about a second at most."""
