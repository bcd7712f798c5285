"""Time-slicing and MPS, which multiply a node's resources and may rename them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ..._common.documents import load_mapping
from ..._common.errors import InputError
from ..._kube.helm.tree import lookup
from ..._kube.objects import Json, Node
from ..._kube.pods import Pod
from ..fleet import GpuNode
from ..labels import MIG_STRATEGY, PLUGIN_CONFIG, WHOLE_GPU
from ..operands import Operand
from ..operator import ConfigFiles

TIME_SLICING, MPS = "time_slicing", "mps"
METHODS = {TIME_SLICING: "timeSlicing", MPS: "mps"}  # with each one's key in the device plugin's config
MOST_MPS_REPLICAS = 48
OUR_KEYS = "gpuops-"  # the start of the name of each device plugin config that we publish
SHARED_SUFFIX = "-SHARED"  # GPU feature discovery adds it to the product label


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
    _, settings = _selected(node)
    replicas, suffix = _replicas(settings), ".shared" if settings.get("renameByDefault") else ""
    return {name + (suffix if name in replicas else ""): n * replicas.get(name, 1) for name, n in devices.items()}


def without_sharing(node: GpuNode, resources: Mapping[str, int]) -> dict[str, int]:
    """Return the devices behind these resources, under the config that the node selects."""
    replicas = _replicas(_selected(node)[1])
    named = {name.removesuffix(".shared"): count for name, count in resources.items()}
    return {name: count // replicas.get(name, 1) for name, count in named.items()}


def sharing_in_force(node: GpuNode) -> Sharing | None:
    """Return how the selected config shares the node's devices, or None if it does not treat them all alike.

    The result is also None if the node selects a config that does not exist.
    """
    method, settings = _selected(node)
    files, key, replicas = plugin_files(node), node.labels.get(PLUGIN_CONFIG), _replicas(settings)
    counts = {replicas.get(name, 1) for name in device_kinds(node.resources) or [WHOLE_GPU]}
    if len(counts) > 1 or (files and key and key not in files.data):
        return None
    return NOT_SHARED if counts == {1} else Sharing(method, counts.pop())


def allows_one_replica_only(node: GpuNode) -> bool:
    """Return whether the device plugin refuses a pod that asks for more than one share of a GPU."""
    method, settings = _selected(node)
    return method == MPS or bool(settings.get("failRequestsGreaterThanOne"))


def is_shared_by_us(node: Node) -> bool:
    """Return whether the node's label selects a device plugin config that we have published."""
    return node.labels.get(PLUGIN_CONFIG, "").startswith(OUR_KEYS)


def has_old_settings(node: GpuNode, plugin: Pod, expected: Mapping[str, int]) -> bool:
    """Return whether outdated settings of the device plugin may be why the node's resources are not `expected`.

    The plugin reads its settings only when it starts. In that case the GPUs themselves may be as they should.
    """
    if node.operator is None:
        return False
    strategy, files = node.operator.mig_strategy, plugin_files(node)
    is_rolling = any(ds.updated < ds.desired for ds in node.operator.daemonsets_of(Operand.PLUGIN))
    is_edited = files is not None and (not files.last_written or files.last_written >= plugin.created)
    is_recounted = (is_edited or is_rolling) and device_kinds(node.resources) == device_kinds(expected)
    return is_recounted or node.labels.get(MIG_STRATEGY, strategy) != strategy


def device_kinds(resources: Iterable[str]) -> list[str]:
    """Return the sorted resource names, without the `.shared` suffix that sharing may add."""
    return sorted({name.removesuffix(".shared") for name in resources})


def plugin_files(node: GpuNode) -> ConfigFiles | None:
    """Return the ConfigMap that holds the device plugin's configs, or None."""
    name = lookup(node.operator.spec, "devicePlugin.config.name") if node.operator else None
    return node.operator.config_maps.get(name) if node.operator and name else None


def _replicas(settings: Json) -> dict[str, int]:
    return {
        "nvidia.com/" + str(resource.get("name")).removeprefix("nvidia.com/"): int(resource.get("replicas", 1))
        for resource in settings.get("resources") or ()
    }


def _selected(node: GpuNode) -> tuple[str, Json]:
    """Return the method and the settings of the time-slicing or MPS that applies to the node.

    If neither a node label nor a default selects a config, nothing is shared, even if the ConfigMap has only one key.
    """
    files = plugin_files(node)
    if files is None or node.operator is None:
        return "", {}
    key = node.labels.get(PLUGIN_CONFIG) or lookup(node.operator.spec, "devicePlugin.config.default")
    return _sharing_in(str(files.data.get(key, "")))


@lru_cache(maxsize=64)
def read_config(text: str) -> Json:
    """Return a device plugin config, which callers share and must not change. It is empty if the YAML is invalid."""
    with suppress(InputError):
        return load_mapping(text)
    return {}


@lru_cache(maxsize=64)
def _sharing_in(text: str) -> tuple[str, Json]:
    """Return the method and the sharing section of a device plugin config, or nothing if the config is invalid.

    The plugin cannot start with an invalid config, which the values checks and the diagnosis report.
    """
    config = read_config(text)
    method = MPS if lookup(config, "sharing.mps") else TIME_SLICING
    sharing = lookup(config, f"sharing.{METHODS[method]}")
    resources = lookup(sharing, "resources")
    is_valid = isinstance(resources, list) and all(map(_has_valid_replicas, resources))
    return (method, dict(sharing)) if is_valid else ("", {})


def _has_valid_replicas(resource: Json) -> bool:
    replicas = lookup(resource, "replicas")
    return isinstance(replicas, int) and replicas > 0
