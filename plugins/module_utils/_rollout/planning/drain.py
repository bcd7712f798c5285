"""Deciding which of a node's pods must go, and which block the drain. The rules are kubectl's, and a few more."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.text import listed
from ..._config.approval import stale
from ..._config.rollout_options import DrainOptions
from ..._gpu.diagnosis.deadlocks import overdue_by
from ..._gpu.occupants import Occupants
from ..._gpu.supply.users import is_reservation_pod
from ..._kube.pods import Pod
from ..._kube.taints import Taint, is_tolerated
from ..._kube.workloads.disruption import budget_shortfalls, budgets_selecting, is_protected
from ..._kube.workloads.job_kinds import is_drained_slurmd, is_idle_slurmd, is_service, is_slurmd, job_keys

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


@dataclass(frozen=True)
class DrainPlan:
    leaving: list[Pod]  # already terminating
    jobs: list[Pod]  # GPU users and protected pods, which `busy: skip` and `busy: wait` spare
    to_evict: list[Pod]
    holders: list[Pod]  # GPU users and monitors that no eviction removes: a DaemonSet's, or static
    obstacle: NodeResult | None  # why the node must not be cordoned
    hindrances: list[str]  # why the drain would time out, unless something gives way
    running: list[Pod]  # the GPU users and protected pods, whether they are spared or evicted
    lasting_obstacle: NodeResult | None  # the part of the obstacle that no job's end removes
    undrained: list[Pod]  # idle Slurm nodes that could still be given a job
    following: list[Pod]  # KAI's reservation pods, which we never remove: they go when the pods that share the GPU do
    in_turns: list[str]  # those of the hindrances that give way as the replacements of evicted pods become Ready

    @property
    def is_empty(self) -> bool:
        return not (self.leaving or self.jobs or self.to_evict or self.following)

    @property
    def tolerations(self) -> list[str]:
        """Describe each pod to evict whose replacement may land on the cordoned node again."""
        return [toleration_of(pod) for pod in self.to_evict if pod.owner and tolerates_cordon(pod)]


def tolerates_cordon(pod: Pod) -> bool:
    return is_tolerated(CORDON, pod.tolerations)


def toleration_of(pod: Pod) -> str:
    toleration = next((each for each in pod.tolerations if is_tolerated(CORDON, [each])), {})
    return f"{pod.key} tolerates the cordon with {json.dumps(toleration)}"


def names(pods: Iterable[Pod]) -> str:
    return listed(pod.key for pod in pods)


def plan_drain(occupants: Occupants, options: DrainOptions) -> DrainPlan:
    pods = _sort_pods(occupants, options)
    services = list(filter(is_service, pods.running)) if options.busy in ("wait", "reserve") else []
    endless = [] if options.evict_services else services
    jobs = endless + [pod for pod in _spared(pods.running, options) if pod not in services]
    to_evict = [pod for pod in pods.staying if pod not in jobs]
    if not options.evicts_jobs:  # a pod that is still writing its last checkpoint is a job like any other
        jobs += [pod for pod in pods.leaving_jobs if -overdue_by(pod, occupants.now) > options.timeout]

    eventually = to_evict + [pod for pod in jobs if is_slurmd(pod) and options.busy != "skip"]
    blockers = list(_blockers(occupants, options, eventually, pods))
    lasting = _lasting_obstacle(occupants, endless, blockers)
    is_busy = jobs and (options.busy == "skip" or (options.busy == "reserve" and not lasting))
    obstacle = _busy(occupants, jobs, options, blockers) if is_busy else lasting

    shortfalls = [] if options.disable_eviction else list(budget_shortfalls(to_evict, occupants.budgets))
    hindrances = [each.text for each in shortfalls]
    if stuck := [pod for pod in pods.leaving + pods.following if overdue_by(pod, occupants.now) > options.timeout]:
        hindrances.append(f"{names(stuck)} is stuck in Terminating (drain.skip_wait_for_delete_timeout overrides this)")
    undrained = [pod for pod in to_evict if is_slurmd(pod) and not is_drained_slurmd(pod) and not options.evicts_jobs]
    return DrainPlan(
        leaving=pods.leaving,
        jobs=jobs,
        to_evict=to_evict,
        holders=pods.holders,
        obstacle=obstacle or _unapproved(occupants, to_evict, options),
        hindrances=hindrances,
        running=pods.running,
        lasting_obstacle=lasting,
        undrained=undrained,
        following=pods.following,
        in_turns=[each.text for each in shortfalls if each.opens_in_turns],
    )


@dataclass(frozen=True)
class _SortedPods:
    """The pods that concern a drain, by what they are. DrainPlan explains the fields that it shares."""

    staying: list[Pod]  # within the drain's scope, and not terminating
    protected: list[Pod]  # those of them that ask not to be disrupted
    running: list[Pod]
    leaving: list[Pod]
    leaving_jobs: list[Pod]
    holders: list[Pod]
    following: list[Pod]


def _sort_pods(occupants: Occupants, options: DrainOptions) -> _SortedPods:
    now, patience = occupants.now, options.skip_wait_for_delete_timeout
    users = {pod.key for pod in occupants.gpu_users(options.runtime_classes, options.extra_selector)}
    on_gpus = users | {pod.key for pod in occupants.monitors()}
    pods = [pod for pod in occupants.pods if patience is None or overdue_by(pod, now) < patience]
    following = list(filter(is_reservation_pod, pods))
    pods = [pod for pod in pods if pod not in following]
    bound = {pod.key for pod in pods if _is_bound(pod, occupants)}
    in_scope = [pod for pod in pods if pod.key not in bound and (options.scope == "all" or pod.key in on_gpus)]
    staying = [pod for pod in in_scope if not pod.terminating]
    leaving = [pod for pod in in_scope if pod.terminating]
    protected = [pod for pod in staying if is_protected(pod, now) and not options.ignore_do_not_disrupt]
    working = users | {pod.key for pod in in_scope if options.is_widened and job_keys(pod)}
    return _SortedPods(
        staying=staying,
        protected=protected,
        running=[pod for pod in staying if (pod.key in working or pod in protected) and not is_idle_slurmd(pod)],
        leaving=leaving,
        leaving_jobs=[pod for pod in leaving if pod.key in working],
        holders=[pod for pod in pods if pod.key in bound and pod.key in on_gpus and not pod.terminating],
        following=following,
    )


def _spared(running: list[Pod], options: DrainOptions) -> list[Pod]:
    """Return the running pods that may not be evicted: all without consent, or those that a saved plan leaves out."""
    if not options.evicts_jobs:
        return running
    return options.approval.unnamed(running) if options.approval and options.busy == "reserve" else []


def _unapproved(occupants: Occupants, to_evict: list[Pod], options: DrainOptions) -> NodeResult | None:
    pods = options.approval.unnamed(to_evict) if options.approval else []
    return stale(f"evicting {occupants.jobs.describe(pods, occupants.now)}") if pods else None


def _is_bound(pod: Pod, occupants: Occupants) -> bool:
    """Return whether the pod belongs to its node, so that an eviction would only bring it back."""
    return pod.is_static or (pod.controller == "DaemonSet" and pod.daemonset not in occupants.lost_daemonsets)


def _blockers(occupants: Occupants, options: DrainOptions, to_evict: list[Pod], pods: _SortedPods) -> Iterator[str]:
    """Yield each reason not to drain the node, with the option that overrides it."""
    protected, holders = pods.protected, pods.holders
    with_data = [p for p in to_evict if (p.has_empty_dir if options.shared_memory_is_data else p.has_empty_dir_data)]
    rules = (
        ("force", "no controller would recreate {}", [p for p in to_evict if p.controller in (None, "DaemonSet")]),
        ("delete_emptydir_data", "the emptyDir data of {} would be lost", with_data),
        ("ignore_do_not_disrupt", "an annotation asks not to disrupt {}", [p for p in to_evict if p in protected]),
        (
            "disable_eviction",
            "several disruption budgets select {}, so no eviction can succeed",
            [pod for pod in to_evict if len(budgets_selecting(pod, occupants.budgets)) > 1],
        ),
        (
            "ignore_daemonsets",
            "{} holds a GPU and would come straight back, unless its DaemonSet is kept off the node",
            list(filter(occupants.is_given_gpu, holders)),
        ),
        (
            "ignore_daemonsets",
            "{} has admin access to a GPU, which fails a restart of the driver, unless its DaemonSet selects nodes by "
            "nvidia.com/gpu.deploy.dra-validator=true, or under a ClusterPolicy by nvidia.com/gpu.deploy.client=true",
            [pod for pod in occupants.monitors() if pod in holders and not occupants.is_given_gpu(pod)],
        ),
    )
    for option, problem, affected in rules:
        if affected and not getattr(options, option):
            yield f"{problem.format(names(affected))} (drain.{option} overrides this)"
    if own := list(filter(occupants.own.matches, pods.staying)):
        yield f"this playbook is itself running in {names(own)} (run it from another node)"


def _busy(occupants: Occupants, jobs: list[Pod], options: DrainOptions, blockers: list[str]) -> NodeResult:
    if options.busy == "reserve":
        return NodeResult.of(Status.SKIPPED, Code.BUSY, f"busy with {occupants.jobs.describe(jobs, occupants.now)}")
    remedy = "drain.busy can reserve the node, wait or evict"
    if any(map(is_service, jobs)):
        remedy = "it stays busy unless you set drain.busy: evict, or reserve with drain.evict_services"
    clauses = [f"busy with {occupants.jobs.describe_pods(jobs, occupants.now)}", remedy, *blockers]
    return NodeResult.of(Status.SKIPPED, Code.BUSY, "; ".join(clauses))


def _lasting_obstacle(occupants: Occupants, endless: list[Pod], blockers: list[str]) -> NodeResult | None:
    if endless:
        described = occupants.jobs.describe_pods(endless, occupants.now)
        text = f"it never falls idle under {described}; drain.evict_services evicts such pods once the jobs have ended"
        return NodeResult.of(Status.SKIPPED, Code.NEVER_IDLE, "; ".join([text, *blockers]))
    blocked = NodeResult.of(Status.BLOCKED, Code.DRAIN_BLOCKED, f"cannot be drained: {'; '.join(blockers)}")
    return blocked if blockers else None
