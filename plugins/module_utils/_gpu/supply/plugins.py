"""Recognises the programs that offer a node's GPUs when they are installed apart from the operator."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..._kube.objects import DaemonSet
from .resources import DEVICE_PLUGIN, DRA, HAMI, PASSTHROUGH, VOLCANO


class Plugin(NamedTuple):
    kind: str
    image: str  # a pattern that is searched for in a container's image
    hint: str = ""  # a word that the image or the object's name must also have
    component: str = ""  # a value of app.kubernetes.io/component that suffices, whatever the image


# The first row that matches applies.
PLUGINS = (
    Plugin(HAMI, r"(^|/)hami([:@]|$)", component="hami-device-plugin"),
    Plugin(VOLCANO, r"volcano-(vgpu-)?device-plugin"),
    Plugin(PASSTHROUGH, r"kubevirt-gpu-device-plugin|nvidia-sandbox-device-plugin"),
    Plugin(DRA, r"dra-driver", hint="nvidia"),
    Plugin(DEVICE_PLUGIN, r"(?<!network-)device-plugin", hint="nvidia"),  # NVIDIA has one for network cards too
)
# The start of the names of the containers that have the DRA driver's image, but offer no GPU.
IMEX_CONTAINERS = "compute-domain"
REPORT_ALLOWANCE = 60  # seconds for the kubelet to report the resources of a Ready device plugin


def plugin_kind(name: str, labels: dict[str, str], containers: Iterable[tuple[str, str]]) -> str | None:
    """Return the kind of supply that a DaemonSet or its pod provides, given each container's name and image."""
    images = [image for container, image in containers if not container.startswith(IMEX_CONTAINERS)]
    for row in PLUGINS:
        has_label = row.component and labels.get("app.kubernetes.io/component") == row.component
        if has_label or any(re.search(row.image, image) and row.hint in image + name for image in images):
            return row.kind
    return None


def kind_of_daemonset(daemonset: DaemonSet) -> str | None:
    containers = ((each.get("name", ""), each.get("image", "")) for each in daemonset.pod_spec["containers"])
    return plugin_kind(daemonset.name, daemonset.pod_labels, containers)
