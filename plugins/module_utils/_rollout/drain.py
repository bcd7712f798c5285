"""Judging a node's pods before anything is evicted. The rules are kubectl's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._gpu.operands import is_gpu_user
from .._kube.objects import Pod
from .options import DrainOptions

MIRROR = "kubernetes.io/config.mirror"


@dataclass(frozen=True)
class DrainPlan:
    leaving: list[Pod]  # already terminating
    jobs: list[Pod]  # running GPU users, which `busy: skip` and `busy: wait` spare
    to_evict: list[Pod]
    blockers: list[str]

    @property
    def is_empty(self) -> bool:
        return not (self.leaving or self.jobs or self.to_evict)

    def obstacle(self, options: DrainOptions) -> NodeResult | None:
        if self.jobs and options.busy == "skip":
            return NodeResult(
                Status.SKIPPED, f"busy with {names(self.jobs)}; drain.busy can wait for them or evict them"
            )
        if self.blockers:
            return NodeResult(Status.BLOCKED, f"cannot be drained: {'; '.join(self.blockers)}")
        return None


def names(pods: Iterable[Pod]) -> str:
    return listed(pod.key for pod in pods)


def plan_drain(pods: Iterable[Pod], options: DrainOptions) -> DrainPlan:
    running = [pod for pod in pods if not pod.finished]
    bound = [pod for pod in running if pod.controller == "DaemonSet" or MIRROR in pod.annotations]
    in_scope = [pod for pod in running if pod not in bound and (options.scope == "all" or is_gpu_user(pod))]
    staying = [pod for pod in in_scope if not pod.terminating]
    jobs = [pod for pod in staying if is_gpu_user(pod) and options.busy != "evict"]
    to_evict = [pod for pod in staying if pod not in jobs]
    blockers = list(_blockers(to_evict, options))
    if holders := list(filter(is_gpu_user, bound)):
        blockers.append(f"{names(holders)} holds a GPU and would come straight back (keep its DaemonSet off the node)")
    return DrainPlan([pod for pod in in_scope if pod.terminating], jobs, to_evict, blockers)


def _blockers(pods: list[Pod], options: DrainOptions) -> Iterator[str]:
    if not options.force and (bare := [pod for pod in pods if pod.controller is None]):
        yield f"no controller would recreate {names(bare)} (drain.force overrides this)"
    if not options.delete_emptydir_data and (with_data := [pod for pod in pods if pod.has_empty_dir]):
        yield f"the emptyDir data of {names(with_data)} would be lost (drain.delete_emptydir_data overrides this)"
