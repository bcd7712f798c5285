"""Finds the pods on a node that use a GPU, by a resource, a claim, a scheduler's mark or a RuntimeClass."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .._common.stored import REBOOT_NAMESPACE, RUN_LABEL, TEST_NAMESPACE
from .._kube.objects import Node
from .._kube.own_pod import OwnPod
from .._kube.pods import Pod
from .._kube.selectors import Selector
from .._kube.workloads.disruption import Budget
from .._kube.workloads.job_kinds import has_slurm_state, is_slurmd
from .._kube.workloads.jobs import NO_JOBS, Jobs
from .labels import DEPLOY
from .operands import Operand, operand_of
from .supply import dra
from .supply.plugins import plugin_kind
from .supply.resources import DEVICE_PLUGIN, asks_for_gpu, gpu_resources, in_gpus, share_of_gpu
from .supply.users import is_marked_as_user, is_reservation_pod

RUNTIME_CLASSES = ("nvidia", "nvidia-cdi", "nvidia-legacy")
# The deploy labels that NVIDIA's managers never pause, or only once the GPUs are free.
NOT_PAUSED = (DEPLOY + Operand.DRIVER.value, DEPLOY + Operand.DRA_PLUGIN.value, DEPLOY + "operands")


@dataclass(frozen=True)
class Occupants:
    """The pods on one node, with what is needed to decide which of them use a GPU and which may be evicted."""

    pods: Sequence[Pod]  # only pods that have not finished
    now: float
    # The ResourceClaims that are for a GPU, by namespace/name, each with the devices that it is known to hold.
    gpu_claims: Mapping[str, frozenset[str]] = field(default_factory=dict)
    lost_daemonsets: frozenset[str] = frozenset()  # namespace/name of deleted DaemonSets whose pods remain
    budgets: Sequence[Budget] = ()
    own: OwnPod = field(default_factory=OwnPod)
    jobs: Jobs = field(default=NO_JOBS, compare=False)  # of the whole cluster, where that has been read
    further_resources: frozenset[str] = frozenset()  # resources that are GPUs here, though their names do not show it
    admin_claims: frozenset[str] = frozenset()  # the ResourceClaims that have admin access to a GPU
    launched: Sequence[Pod] = ()  # our own test and reboot pods, also finished ones, which `pods` leaves out

    def is_given_gpu(self, pod: Pod) -> bool:
        """Return whether the pod is given a GPU, by a resource, a claim or its scheduler. It certainly holds one."""
        return self.asks_for_gpu(pod) or not pod.claims.isdisjoint(self.gpu_claims)

    def asks_for_gpu(self, pod: Pod) -> bool:
        """Return whether the pod itself shows that it has a GPU, which needs no read of its claims."""
        is_further = not self.further_resources.isdisjoint(pod.resources)
        return is_further or asks_for_gpu(pod.resources) or is_marked_as_user(pod)

    def gpu_users(self, runtime_classes: Collection[str] = RUNTIME_CLASSES, extra: Selector | None = None) -> list[Pod]:
        """Return the pods that are given a GPU, have one of `runtime_classes` or match `extra`, except NVIDIA's own.

        A reservation pod that KAI has begun to remove is left out too, so that nothing forces it.
        """
        gpu_classes = set(runtime_classes) - {self._default_runtime_class()}
        return [
            pod
            for pod in self.pods
            if not operand_of(pod.labels)
            and (self.is_given_gpu(pod) or pod.runtime_class in gpu_classes or (extra and extra.matches(pod.labels)))
            and not (_is_of_gpu_stack(pod) or (pod.terminating and is_reservation_pod(pod)))
        ]

    def monitors(self) -> list[Pod]:
        """Return the pods with admin access to a GPU, if the node's driver comes from the operator.

        They are not jobs, but NVIDIA's driver manager evicts them, and fails while one remains.
        """
        found = [pod for pod in self.pods if not pod.claims.isdisjoint(self.admin_claims) and not _is_of_gpu_stack(pod)]
        return found if found and any(operand_of(pod.labels) is Operand.DRIVER for pod in self.pods) else []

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


def is_launched_by_us(pod: Pod) -> bool:
    return pod.namespace in (TEST_NAMESPACE, REBOOT_NAMESPACE) and RUN_LABEL in pod.labels


def share_in_use(pods: Iterable[Pod], node: Node, gpu_claims: Mapping[str, frozenset[str]]) -> float:
    """Return the share of the node's GPUs that these pods are known to use, from 0 to 1.

    A pod with an unreadable claim or only a RuntimeClass adds nothing, nor does a slurmd that Slurm has not filled.
    """
    working = [pod for pod in pods if not is_slurmd(pod) or has_slurm_state(pod, "Allocated")]
    if offered := in_gpus(resources := gpu_resources(node.allocatable, node)):
        used = sum(in_gpus({name: pod.amounts.get(name, 0) for name in resources}) for pod in working)
    else:
        held = {device for pod in working for key in pod.claims for device in gpu_claims.get(key, ())}
        used, offered = sum(map(share_of_gpu, held)), dra.offered_in_gpus(node)
    return min(round(used / offered, 6), 1) if offered else 0


def _is_of_gpu_stack(pod: Pod) -> bool:
    """Return whether the pod belongs to the GPU stack, whose pods NVIDIA's managers stop themselves.

    That includes the pods of other vendors' DaemonSets that select nodes by a deploy label that those managers pause.
    """
    is_paused = any(label.startswith(DEPLOY) and label not in NOT_PAUSED for label in pod.node_selector)
    if pod.controller == "DaemonSet" and is_paused:
        return True
    if pod.resources or pod.claims:  # no plugin asks for a device, but a job may have any image
        return operand_of(pod.labels) is not None
    kind = plugin_kind(pod.name, pod.labels, ((container.name, container.image) for container in pod.containers))
    is_plugin = kind == DEVICE_PLUGIN or (kind is not None and pod.controller == "DaemonSet")
    return is_plugin or operand_of(pod.labels) is not None
