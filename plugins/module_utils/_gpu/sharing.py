"""Time-slicing and MPS, which multiply a node's resources and may rename them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from .._common.documents import load_mapping
from .._common.errors import InputError
from .._kube.objects import Json
from .fleet import GpuNode
from .labels import PLUGIN_CONFIG
from .values.tree import lookup


def with_sharing(node: GpuNode, devices: Mapping[str, int]) -> dict[str, int]:
    sharing = _sharing_of(node)
    replicas = {
        "nvidia.com/" + str(resource.get("name")).removeprefix("nvidia.com/"): int(resource.get("replicas", 1))
        for resource in sharing.get("resources") or ()
    }
    suffix = ".shared" if sharing.get("renameByDefault") else ""
    return {name + (suffix if name in replicas else ""): n * replicas.get(name, 1) for name, n in devices.items()}


def _sharing_of(node: GpuNode) -> Json:
    """With neither a node label nor a default, nothing is shared, even if the ConfigMap has one key."""
    config = lookup(node.operator.spec, "devicePlugin.config") if node.operator else None
    files = node.operator.config_maps.get(config.get("name", "")) if node.operator and config else None
    return (
        _parse(files.data.get(node.labels.get(PLUGIN_CONFIG) or config.get("default", ""), ""))
        if files and config
        else {}
    )


@lru_cache(maxsize=64)
def _parse(text: str) -> Json:
    try:
        config = load_mapping(text)
    except InputError:
        return {}  # the plugin cannot start either, which the diagnosis reports
    return dict(lookup(config, "sharing.mps") or lookup(config, "sharing.timeSlicing") or {})
