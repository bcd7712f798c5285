"""Reads the taints of the GPU node groups in an eksctl ClusterConfig.

A node group that is scaled to zero has no node from which its taints could be read.
"""

from __future__ import annotations

from typing import Any

from ..._common.errors import InputError, located
from ..._common.text import as_text
from ..._kube.helm.tree import lookup
from ..._kube.objects import Json
from ..._kube.taints import Taint, parse_taints
from ..clouds import cloud_shows_gpu, is_gpu_instance
from ..labels import PRESENT

KIND = "ClusterConfig"


def gpu_group_taints(config: Any) -> dict[str, tuple[Taint, ...]]:
    """Return the taints of each GPU node group, by the group's position and name in the config."""
    if not isinstance(config, dict) or config.get("kind") != KIND:
        raise InputError(f"is not an eksctl {KIND}; its kind must say so.")
    taints = {}
    for section in ("managedNodeGroups", "nodeGroups"):
        groups = config.get(section) or []
        if not isinstance(groups, list) or not all(isinstance(group, dict) for group in groups):
            raise InputError(f"{section} must be a list of node groups.")
        for position, group in enumerate(groups):
            where = f"{section}[{position}] ({group.get('name')})"
            with located(where):
                if _has_gpus(group):
                    taints[where] = parse_taints(group.get("taints") or [])
    return taints


def _has_gpus(group: Json) -> bool:
    listed = group.get("instanceTypes") or lookup(group, "instancesDistribution.instanceTypes") or []
    if not isinstance(listed, list):
        raise InputError("instanceTypes must be a list, such as [p5.48xlarge].")
    if isinstance(group.get("instanceType"), (list, dict)):
        raise InputError("instanceType must be one name; put several in instanceTypes.")
    if not isinstance(group.get("labels") or {}, dict):
        raise InputError("labels must be a mapping from names to values.")
    labels = {key: as_text(value) for key, value in (group.get("labels") or {}).items()}
    return (
        any(is_gpu_instance(as_text(name).strip().lower()) for name in (group.get("instanceType"), *listed))
        or as_text(lookup(group, "instanceSelector.gpus")) not in ("", "0")
        or labels.get(PRESENT) == "true"
        or cloud_shows_gpu(labels)
    )
