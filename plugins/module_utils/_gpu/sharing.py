"""Time-slicing and MPS, which multiply a node's resources and may rename them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from .._common.documents import load_mapping
from .._common.errors import InputError
from .._kube.objects import Json
from .._kube.pods import Pod
from .fleet import ConfigFiles, GpuNode
from .labels import MIG_STRATEGY, PLUGIN_CONFIG
from .operands import Operand
from .values.tree import lookup

TIME_SLICING, MPS = "time_slicing", "mps"
METHODS = {TIME_SLICING: "timeSlicing", MPS: "mps"}  # with each one's key in the device plugin's config
MOST_MPS_REPLICAS = 48


@dataclass(frozen=True)
class Sharing:
    """How many pods share each GPU or MIG device, and by which method."""

    method: str = ""
    replicas: int = 1

    def __str__(self) -> str:
        return f"{self.method.replace('_', '-')}-{self.replicas}" if self.method else "none"


NOT_SHARED = Sharing()


def with_sharing(node: GpuNode, devices: Mapping[str, int]) -> dict[str, int]:
    """Return the resources that the node offers for these devices once its time-slicing or MPS config is applied."""
    sharing = _sharing_of(node)
    replicas = {
        "nvidia.com/" + str(resource.get("name")).removeprefix("nvidia.com/"): int(resource.get("replicas", 1))
        for resource in sharing.get("resources") or ()
    }
    suffix = ".shared" if sharing.get("renameByDefault") else ""
    return {name + (suffix if name in replicas else ""): n * replicas.get(name, 1) for name, n in devices.items()}


def has_old_settings(node: GpuNode, plugin: Pod, expected: Mapping[str, int]) -> bool:
    """Return whether outdated settings of the device plugin may be why the node's resources are not `expected`.

    The plugin reads its settings only when it starts. In that case the GPUs themselves may be as they should.
    """
    if node.operator is None:
        return False
    strategy, files = node.operator.mig_strategy, _config_map(node)
    is_rolling = any(ds.updated < ds.desired for ds in node.operator.daemonsets_of(Operand.PLUGIN))
    is_edited = files is not None and (not files.last_written or files.last_written >= plugin.created)
    is_recounted = (is_edited or is_rolling) and device_kinds(node.resources) == device_kinds(expected)
    return is_recounted or node.labels.get(MIG_STRATEGY, strategy) != strategy


def device_kinds(resources: Iterable[str]) -> list[str]:
    """Return the sorted resource names, without the `.shared` suffix that sharing may add."""
    return sorted({name.removesuffix(".shared") for name in resources})


def _config_map(node: GpuNode) -> ConfigFiles | None:
    name = lookup(node.operator.spec, "devicePlugin.config.name") if node.operator else None
    return node.operator.config_maps.get(name) if node.operator and name else None


def _sharing_of(node: GpuNode) -> Json:
    """Return the time-slicing or MPS settings that apply to the node.

    If neither a node label nor a default selects a config, nothing is shared, even if the ConfigMap has only one key.
    """
    files = _config_map(node)
    if files is None or node.operator is None:
        return {}
    key = node.labels.get(PLUGIN_CONFIG) or lookup(node.operator.spec, "devicePlugin.config.default")
    return _parse(str(files.data.get(key, "")))


@lru_cache(maxsize=64)
def _parse(text: str) -> Json:
    """Return the MPS or time-slicing section of a device plugin config, or nothing if the config is invalid.

    The plugin cannot start with an invalid config, which the values checks and the diagnosis report.
    """
    try:
        config = load_mapping(text)
    except InputError:
        return {}
    sharing = lookup(config, "sharing.mps") or lookup(config, "sharing.timeSlicing")
    resources = lookup(sharing, "resources")
    is_valid = isinstance(resources, list) and all(isinstance(lookup(each, "replicas"), int) for each in resources)
    return dict(sharing) if is_valid else {}
