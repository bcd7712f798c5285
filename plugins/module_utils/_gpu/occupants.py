"""Finds the pods on a node that use a GPU, whether through a resource, a ResourceClaim or a RuntimeClass."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .._kube.disruption import Budget
from .._kube.job_kinds import has_slurm_state, is_slurmd
from .._kube.jobs import NO_JOBS, Jobs
from .._kube.objects import Document, Node
from .._kube.own_pod import OwnPod
from .._kube.pods import Pod
from .._kube.selectors import Selector
from .labels import DEPLOY, asks_for_gpu, gpu_resources
from .operands import Operand, operand_of
from .values.tree import lookup

RUNTIME_CLASSES = ("nvidia", "nvidia-cdi", "nvidia-legacy")


@dataclass(frozen=True)
class Occupants:
    """The pods on one node, with what is needed to decide which of them use a GPU and which may be evicted."""

    pods: Sequence[Pod]  # only pods that have not finished
    now: float
    gpu_claims: frozenset[str] = frozenset()  # namespace/name of the ResourceClaims that are for a GPU
    lost_daemonsets: frozenset[str] = frozenset()  # namespace/name of deleted DaemonSets whose pods remain
    budgets: Sequence[Budget] = ()
    own: OwnPod = field(default_factory=OwnPod)
    jobs: Jobs = field(default=NO_JOBS, compare=False)  # of the whole cluster, where that has been read

    def is_given_gpu(self, pod: Pod) -> bool:
        """Return whether Kubernetes gives the pod a GPU, by a resource or a claim. Such a pod certainly holds a GPU."""
        return asks_for_gpu(pod.resources) or not self.gpu_claims.isdisjoint(pod.claims)

    def gpu_users(self, runtime_classes: Collection[str] = RUNTIME_CLASSES, extra: Selector | None = None) -> list[Pod]:
        """Return the pods that are given a GPU, have one of `runtime_classes` or match `extra`, except NVIDIA's own."""
        gpu_classes = set(runtime_classes) - {self._default_runtime_class()}
        return [
            pod
            for pod in self.pods
            if not _is_of_gpu_stack(pod)
            and (self.is_given_gpu(pod) or pod.runtime_class in gpu_classes or (extra and extra.matches(pod.labels)))
        ]

    def _default_runtime_class(self) -> str | None:
        """Return the RuntimeClass that admission gives to every pod, or None.

        Such a class is recognised because even system pods have it. It does not show that a pod uses a GPU.
        """
        classes = {
            pod.runtime_class
            for pod in self.pods
            if operand_of(pod.labels) is Operand.NFD_WORKER
            or (pod.namespace == "kube-system" and not (pod.is_static or _is_of_gpu_stack(pod)))
        }
        return classes.pop() if len(classes) == 1 else None


def share_in_use(pods: Iterable[Pod], node: Node) -> float:
    """Return the share of the node's GPUs that these pods are known to use, from 0 to 1.

    A pod with a ResourceClaim or only a RuntimeClass adds nothing, nor does a slurmd that Slurm has not filled.
    """
    working = (pod for pod in pods if not is_slurmd(pod) or has_slurm_state(pod, "Allocated"))
    used = sum(_in_gpus(pod.amounts) for pod in working)
    offered = _in_gpus(node.allocatable)
    return min(round(used / offered, 6), 1) if offered else 0


def _in_gpus(amounts: Mapping[str, int]) -> float:
    """Return the GPU resources in whole GPUs, of which a MIG device has as many sevenths as its profile says."""
    slices = {name: re.search(r"mig-(\d)g", name) for name in gpu_resources(amounts)}
    return sum(amounts[name] * (int(found[1]) / 7 if found else 1) for name, found in slices.items())


def is_for_gpu(claim: Document) -> bool:
    """Return whether the ResourceClaim is for a GPU, and not for another device such as a network card.

    A claim that is not allocated yet shows only its device classes, so it is judged by the words in its spec.
    """
    if devices := lookup(claim.body, "status.allocation.devices.results"):
        return any(device["driver"].endswith("nvidia.com") for device in devices)
    return any(word in str(claim.body.get("spec")) for word in ("nvidia", "gpu"))


def _is_of_gpu_stack(pod: Pod) -> bool:
    """Return whether the pod belongs to the GPU stack, whose pods NVIDIA's managers stop themselves.

    That includes the pods of other vendors' DaemonSets that select nodes by a deploy label.
    """
    if pod.controller == "DaemonSet" and any(label.startswith(DEPLOY) for label in pod.node_selector):
        return True
    is_plugin = any("device-plugin" in c.image and "nvidia" in c.image + pod.name for c in pod.containers)
    return is_plugin or operand_of(pod.labels) is not None
