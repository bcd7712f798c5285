"""Time-slicing and MPS, which multiply a node's resources and may rename them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache

from .._common.documents import load_mapping
from .._common.errors import InputError
from .._kube.objects import Json
from .._kube.pods import Pod
from .fleet import ConfigFiles, GpuNode
from .labels import MIG_STRATEGY, PLUGIN_CONFIG
from .operands import Operand
from .values.tree import lookup


def with_sharing(node: GpuNode, devices: Mapping[str, int]) -> dict[str, int]:
    sharing = _sharing_of(node)
    replicas = {
        "nvidia.com/" + str(resource.get("name")).removeprefix("nvidia.com/"): int(resource.get("replicas", 1))
        for resource in sharing.get("resources") or ()
    }
    suffix = ".shared" if sharing.get("renameByDefault") else ""
    return {name + (suffix if name in replicas else ""): n * replicas.get(name, 1) for name, n in devices.items()}


def has_old_settings(node: GpuNode, plugin: Pod, expected: Mapping[str, int]) -> bool:
    """Whether that, and not the GPUs, may be why it offers something else. It reads its settings once."""
    if node.operator is None:
        return False
    strategy, files = node.operator.mig_strategy, _config_map(node)
    is_rolling = any(ds.updated < ds.desired for ds in node.operator.daemonsets_of(Operand.PLUGIN))
    is_edited = files is not None and (not files.last_written or files.last_written >= plugin.created)
    is_recounted = (is_edited or is_rolling) and device_kinds(node.resources) == device_kinds(expected)
    return is_recounted or node.labels.get(MIG_STRATEGY, strategy) != strategy


def device_kinds(resources: Iterable[str]) -> list[str]:
    return sorted({name.removesuffix(".shared") for name in resources})


def _config_map(node: GpuNode) -> ConfigFiles | None:
    name = lookup(node.operator.spec, "devicePlugin.config.name") if node.operator else None
    return node.operator.config_maps.get(name) if node.operator and name else None


def _sharing_of(node: GpuNode) -> Json:
    """With neither a node label nor a default, nothing is shared, even if the ConfigMap has one key."""
    files = _config_map(node)
    if files is None or node.operator is None:
        return {}
    key = node.labels.get(PLUGIN_CONFIG) or lookup(node.operator.spec, "devicePlugin.config.default")
    return _parse(str(files.data.get(key, "")))


@lru_cache(maxsize=64)
def _parse(text: str) -> Json:
    """Nothing for a broken config: a plugin cannot start with it, which the checks and the diagnosis report."""
    try:
        config = load_mapping(text)
    except InputError:
        return {}
    sharing = lookup(config, "sharing.mps") or lookup(config, "sharing.timeSlicing")
    resources = lookup(sharing, "resources")
    is_sound = isinstance(resources, list) and all(isinstance(lookup(each, "replicas"), int) for each in resources)
    return dict(sharing) if is_sound else {}
