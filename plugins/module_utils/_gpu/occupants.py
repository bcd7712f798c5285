"""The pods on one node, and which of them use a GPU, however they got it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .._kube.disruption import Budget
from .._kube.objects import Document
from .._kube.own_pod import OwnPod
from .._kube.pods import Pod
from .._kube.selectors import Selector
from .labels import DEPLOY, asks_for_gpu
from .operands import Operand, operand_of
from .values.tree import lookup

RUNTIME_CLASSES = ("nvidia", "nvidia-cdi", "nvidia-legacy")


@dataclass(frozen=True)
class Occupants:
    pods: Sequence[Pod]  # the unfinished ones
    now: float
    gpu_claims: frozenset[str] = frozenset()  # by key
    lost_daemonsets: frozenset[str] = frozenset()  # by key: deleted, though their pods remain
    budgets: Sequence[Budget] = ()
    own: OwnPod = field(default_factory=OwnPod)

    def is_given_gpu(self, pod: Pod) -> bool:
        """By Kubernetes, so that it is certain to hold one."""
        return asks_for_gpu(pod.resources) or not self.gpu_claims.isdisjoint(pod.claims)

    def gpu_users(self, runtime_classes: Collection[str] = RUNTIME_CLASSES, extra: Selector | None = None) -> list[Pod]:
        telling = set(runtime_classes) - {self._default_runtime_class()}
        return [
            pod
            for pod in self.pods
            if not _is_of_gpu_stack(pod)
            and (self.is_given_gpu(pod) or pod.runtime_class in telling or (extra and extra.matches(pod.labels)))
        ]

    def _default_runtime_class(self) -> str | None:
        """Where admission gives a class to everything, even the system's pods have it, and it says nothing."""
        classes = {
            pod.runtime_class
            for pod in self.pods
            if operand_of(pod.labels) is Operand.NFD_WORKER
            or (pod.namespace == "kube-system" and not (pod.is_static or _is_of_gpu_stack(pod)))
        }
        return classes.pop() if len(classes) == 1 else None


def is_for_gpu(claim: Document) -> bool:
    """A claim may as well be for a network card. One that is not allocated yet shows only its classes."""
    if devices := lookup(claim.body, "status.allocation.devices.results"):
        return any(device["driver"].endswith("nvidia.com") for device in devices)
    return any(word in str(claim.body.get("spec")) for word in ("nvidia", "gpu"))


def _is_of_gpu_stack(pod: Pod) -> bool:
    """NVIDIA's managers stop these themselves, third parties' DaemonSets that follow a deploy label included."""
    if pod.controller == "DaemonSet" and any(label.startswith(DEPLOY) for label in pod.node_selector):
        return True
    is_plugin = any("device-plugin" in c.image and "nvidia" in c.image + pod.name for c in pod.containers)
    return is_plugin or operand_of(pod.labels) is not None
