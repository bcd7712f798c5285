"""How pods show that they use a GPU without asking for a resource, and which pods only hold one for others."""

from __future__ import annotations

from ..._kube.pods import Pod

KAI_GROUP = "runai-gpu-group"
ANNOTATIONS = (
    *("gpu-fraction", "gpu-memory"),  # KAI
    "hami.io/vgpu-devices-allocated",
)
LABELS = (KAI_GROUP,)  # prefixes, since a pod with fractions of several GPUs has one label for each
RESERVATION_NAMESPACES = ("kai-resource-reservation", "runai-reservation")


def is_marked_as_user(pod: Pod) -> bool:
    """Return whether a scheduler has given the pod a part of a GPU, by an annotation or a label."""
    return any(key in pod.annotations for key in ANNOTATIONS) or any(key.startswith(LABELS) for key in pod.labels)


def is_reservation_pod(pod: Pod) -> bool:
    """Return whether this is a pod with which KAI holds a GPU for the pods that share it.

    KAI removes it after the last of them, and deletes them all if it goes first. Its namespace can be configured.
    """
    is_named_so = "gpu-reservation" in pod.name or pod.labels.get("app", "").endswith("-reservation")
    is_kais = pod.namespace in RESERVATION_NAMESPACES or (is_named_so and KAI_GROUP in pod.labels)
    return pod.controller is None and is_kais and pod.annotations.keys().isdisjoint(ANNOTATIONS)
