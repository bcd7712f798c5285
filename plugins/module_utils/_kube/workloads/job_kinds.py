"""The tables of what Kubernetes' job systems write on pods: which pods are one job, and which never end."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Callable

from ..pods import Pod


@dataclass(frozen=True)
class JobKind:
    """One way in which pods of a namespace are one job. Pods are one job if any row gives them the same name."""

    kind: str  # for people, and the same in rows that name the same object
    name_of: Callable[[Pod], str | None]
    # Some schedulers put every pod in a group, also a Deployment's replicas, which must not be evicted together.
    covers_services: bool = False


def _label(*keys: str) -> Callable[[Pod], str | None]:
    return lambda pod: "-".join(pod.labels[key] for key in keys) if all(key in pod.labels for key in keys) else None


def _annotation(key: str) -> Callable[[Pod], str | None]:
    return lambda pod: pod.annotations.get(key)


def _owner(kind: str) -> JobKind:
    return JobKind(kind, lambda pod: pod.owner_name if pod.controller == kind else None)


def _indexed_job(pod: Pod) -> str | None:
    is_indexed = pod.controller == "Job" and "batch.kubernetes.io/job-completion-index" in pod.annotations
    return pod.owner_name if is_indexed else None


def _yunikorn(pod: Pod) -> str | None:
    if "yunikorn.apache.org/task-group-name" not in pod.annotations:
        return None
    key = "yunikorn.apache.org/app-id"
    return pod.annotations.get(key) or pod.labels.get(key) or pod.labels.get("applicationId")


KUBEFLOW_KINDS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
LWS = "leaderworkerset.sigs.k8s.io/"
# The first row that matches names the job, so the objects that users create come before the schedulers' groups.
JOB_KINDS = (
    JobKind("JobSet", _label("jobset.sigs.k8s.io/jobset-name")),
    JobKind("LeaderWorkerSet group", _label(LWS + "name", LWS + "group-index"), covers_services=True),
    JobKind("LeaderWorkerSet group", _label(LWS + "group-key"), covers_services=True),
    *map(_owner, KUBEFLOW_KINDS),
    JobKind("Kubeflow job", _label("training.kubeflow.org/job-name")),
    JobKind("RayCluster", _label("ray.io/cluster")),
    JobKind("Volcano job", _label("volcano.sh/job-name")),
    JobKind("Spark application", _label("spark-app-selector")),
    JobKind("PodGang", _label("grove.io/podgang"), covers_services=True),
    JobKind("PodGang", _label("grove.io/base-podgang"), covers_services=True),
    JobKind("Job", _indexed_job),
    JobKind("Kueue pod group", _label("kueue.x-k8s.io/pod-group-name")),
    JobKind("Kueue pod group", _annotation("kueue.x-k8s.io/pod-group-name")),
    JobKind("Kueue Workload", _annotation("kueue.x-k8s.io/workload")),
    JobKind("PodGroup", _annotation("scheduling.k8s.io/group-name")),  # Volcano
    JobKind("PodGroup", _annotation("scheduling.volcano.sh/group-name")),
    JobKind("PodGroup", _annotation("pod-group-name")),  # KAI and Run:ai
    JobKind("PodGroup", _label("scheduling.x-k8s.io/pod-group")),  # coscheduling
    JobKind("PodGroup", lambda pod: pod.pod_group),  # Kubernetes' own
    JobKind("YuniKorn application", _yunikorn),
)
# Controllers that replace a pod whenever it ends. A pod of any other controller is taken for a job that ends.
SERVICE_OWNERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "PodClique")

SLURM_OWNER, SLURM_STATE = "NodeSet", "SlurmNodeState"
SLURM_BUSY = ("Allocated", "Mixed", "Completing")
SLURM_DEADLINE = "nodeset.slinky.slurm.net/pod-deadline"


def is_slurmd(pod: Pod) -> bool:
    """Return whether the pod is a Slurm node of Slinky. It never ends, and its conditions say whether it runs jobs."""
    return pod.controller == SLURM_OWNER or any(name.startswith(SLURM_STATE) for name in pod.conditions)


def has_slurm_state(pod: Pod, *states: str) -> bool:
    return any(pod.conditions.get(SLURM_STATE + state) for state in states)


def is_idle_slurmd(pod: Pod) -> bool:
    """Return whether Slurm runs no job in this pod. A pod that reports no state at all counts as busy."""
    return has_slurm_state(pod, "Idle", "Drain") and not has_slurm_state(pod, *SLURM_BUSY)


def is_drained_slurmd(pod: Pod) -> bool:
    """Return whether the pod is idle and will stay so. Slinky drains a Slurm node when its Node is cordoned."""
    return is_idle_slurmd(pod) and has_slurm_state(pod, "Drain") and not has_slurm_state(pod, "Undrain")


def is_service(pod: Pod) -> bool:
    return pod.controller in SERVICE_OWNERS and not is_slurmd(pod)


def gang_keys(pod: Pod) -> list[str]:
    """Return the names, such as `JobSet ml/train`, of the groups whose pods need each other."""
    rows = [row for row in JOB_KINDS if row.covers_services] if is_service(pod) else JOB_KINDS
    return [f"{row.kind} {pod.namespace}/{name}" for row in rows if (name := row.name_of(pod))]


def job_keys(pod: Pod) -> list[str]:
    """Return every name that the pod shares with the other pods of its job: its gangs', and its controller's."""
    is_alone = not pod.owner_name or pod.controller in ("DaemonSet", "Node") or is_service(pod) or is_slurmd(pod)
    owner = [] if is_alone else [f"{pod.controller} {pod.namespace}/{pod.owner_name}"]
    return list(dict.fromkeys(gang_keys(pod) + owner))


def namespace_of(job_key: str) -> str | None:
    """Return the namespace in one of the names that `job_keys` gives."""
    match = re.match(r"[^/]* ([a-z0-9-]+)/", job_key)
    return match[1] if match else None
