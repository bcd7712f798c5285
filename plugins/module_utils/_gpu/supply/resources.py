"""Which names of extended resources and DRA drivers mean a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ..._kube.objects import Node

DEVICE_PLUGIN, DRA, HAMI, VOLCANO = "device-plugin", "dra", "hami", "volcano"
PASSTHROUGH, VGPU, DECLARED, UNKNOWN = "passthrough", "vgpu", "declared", "unknown"


class Name(NamedTuple):
    pattern: str
    kind: str
    is_device: bool = True  # false for an amount of memory or cores, or for a switch that goes with the GPUs


# The first row that matches applies.
NAMES = (
    Name(r"nvidia\.com/gpu(mem|mem-percentage|cores)", HAMI, is_device=False),
    Name(r"nvidia\.com/(gpu|mig-).*", DEVICE_PLUGIN),
    Name(r"deviceclass\.resource\.kubernetes\.io/(gpu|mig|vfio\.gpu)\.nvidia\.com", DRA),
    Name(r"volcano\.sh/v?gpu-number", VOLCANO),
    Name(r"volcano\.sh/v?gpu-.*", VOLCANO, is_device=False),
    Name(r"nvidia\.com/(nvswitch|[A-Z].*NVSWITCH.*)", PASSTHROUGH, is_device=False),
    Name(r"nvidia\.com/[A-Z].*-\d+[ABCQ]", VGPU),  # a vGPU type, such as NVIDIA_A10-12Q
    Name(r"nvidia\.com/(pgpu|[A-Z].*)", PASSTHROUGH),  # Kata's name, or a model such as GA102GL_A10
)
# Devices that GPU nodes often have, and that are certainly no NVIDIA GPU.
OTHER_DEVICES = re.compile(
    "|".join(
        (
            r"rdma|sriov|roce|mlnx|mellanox|hostdev|infiniband|network|(\b|_)(gv)?(nics?|net|efa|eni|ib|vfs?)(\b|_)",
            r"compute-domain|imex",
            r"(\b|\.)(amd|intel|huawei)\.com|habana\.ai|/neuron|/tpu",
            r"^(devices\.kubevirt\.io|vpc\.amazonaws\.com|smarter-devices|squat\.ai|kubernetes\.io)/|fuse",
        )
    ),
    re.IGNORECASE,
)
GPU_WORDS = re.compile(r"gpu|cuda|nvidia|\bmig\b", re.IGNORECASE)


@lru_cache(maxsize=1024)
def known(resource: str) -> Name | None:
    """Return the row for a resource's name, or None if no kind that we know uses it."""
    return next((row for row in NAMES if re.fullmatch(row.pattern, resource)), None)


@lru_cache(maxsize=1024)
def is_other_device(name: str) -> bool:
    return not known(name) and bool(OTHER_DEVICES.search(name))


def may_be_gpu(name: str) -> bool:
    """Return whether a resource, a DRA driver or a device class is for a GPU, or is named as if it could be."""
    return bool(known(name) or (GPU_WORDS.search(name) and not is_other_device(name)))


def asks_for_gpu(resources: Iterable[str]) -> bool:
    return any(map(may_be_gpu, resources))


def gpu_resources(quantities: Mapping[str, int], node: Node) -> dict[str, int]:
    """Return those of a node's quantities that we know, or have been told, to be of GPUs."""
    return {name: count for name, count in quantities.items() if known(name) or name in node.declared_resources}


def in_gpus(amounts: Mapping[str, int]) -> float:
    """Return the sum of these devices, in which a MIG device is as many sevenths of a GPU as its profile says."""
    devices = (name for name in amounts if (row := known(name)) is None or row.is_device)
    return sum(amounts[name] * share_of_gpu(name) for name in devices)


def share_of_gpu(device: str) -> float:
    found = re.search(r"mig-(\d)g", device)
    return int(found[1]) / 7 if found else 1
