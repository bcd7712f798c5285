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
    """A pattern for the names of GPU resources, and the kind of supply that offers them."""

    pattern: str
    kind: str
    is_device: bool = True  # false for an amount of memory or cores, or for a switch that goes with the GPUs
    is_enough: bool = False  # true for an amount that gives a pod a GPU without any device


# The first row that matches applies.
NAMES = (
    Name(r"nvidia\.com/gpu(mem|mem-percentage|cores)", HAMI, is_device=False),
    Name(r"nvidia\.com/(gpu|mig-).*", DEVICE_PLUGIN),
    Name(r"deviceclass\.resource\.kubernetes\.io/(gpu|mig|vfio\.gpu)\.nvidia\.com", DRA),
    Name(r"volcano\.sh/v?gpu-number", VOLCANO),
    Name(r"volcano\.sh/gpu-memory", VOLCANO, is_device=False, is_enough=True),
    Name(r"volcano\.sh/v?gpu-.*", VOLCANO, is_device=False),
    Name(r"nvidia\.com/(nvswitch|[A-Z].*NVSWITCH.*)", PASSTHROUGH, is_device=False),
    Name(r"nvidia\.com/[A-Z].*-\d+[ABCQ]", VGPU),  # a vGPU type, such as NVIDIA_A10-12Q
    Name(r"nvidia\.com/(pgpu|[A-Z].*)", PASSTHROUGH),  # Kata's name, or a model such as GA102GL_A10
)
# Devices that GPU nodes often have, and that are no NVIDIA GPU even if their names have one of GPU_WORDS.
OTHER_DEVICES = re.compile(
    "|".join(
        (
            r"rdma|sriov|mlnx|mellanox|hostdev|infiniband|network|(\b|_)roce",
            r"(\b|_)(gv)?(nics?|net|efa|eni|ib|vfs?)(\b|_)",
            r"compute-domain|imex",
            r"\b(amd|intel)\.com|habana\.ai|/neuron|/tpu",
        )
    ),
    re.IGNORECASE,
)
# These are other devices too, unless their names have one of GPU_WORDS: a generic plugin can offer anything.
LIKELY_OTHER_DEVICES = re.compile(
    r"^(devices\.kubevirt\.io|vpc\.amazonaws\.com|smarter-devices|squat\.ai|kubernetes\.io)/|\bhuawei\.com|fuse"
)
GPU_WORDS = re.compile(r"gpu|cuda|nvidia|\bmig\b", re.IGNORECASE)
NETWORK_DOMAIN = re.compile(r"\.net(work)?(?=/|$)")  # as in example.net/gpu, where it says nothing about the device


@lru_cache(maxsize=1024)
def known(resource: str) -> Name | None:
    """Return the row for a resource's name, or None if no kind that we know uses it."""
    row = next((row for row in NAMES if re.fullmatch(row.pattern, resource)), None)
    is_network_card = row and row.kind == PASSTHROUGH and OTHER_DEVICES.search(resource)  # named in capitals too
    return None if is_network_card else row


@lru_cache(maxsize=1024)
def is_other_device(name: str) -> bool:
    is_likely_other = LIKELY_OTHER_DEVICES.search(name) and not GPU_WORDS.search(name)
    return not known(name) and bool(is_likely_other or OTHER_DEVICES.search(NETWORK_DOMAIN.sub("", name)))


def may_be_gpu(name: str) -> bool:
    """Return whether a resource, a DRA driver or a device class is for a GPU, or is named as if it could be."""
    return bool(known(name) or (GPU_WORDS.search(name) and not is_other_device(name)))


def asks_for_gpu(resources: Iterable[str]) -> bool:
    return any(map(may_be_gpu, resources))


def gpu_resources(quantities: Mapping[str, int], node: Node) -> dict[str, int]:
    """Return those of a node's quantities that we know to be of GPUs, or else those that `gpu_resources` names.

    Where a node offers both, they are the same GPUs.
    """
    of_known_kinds = {name: count for name, count in quantities.items() if known(name)}
    return of_known_kinds or {name: count for name, count in quantities.items() if name in node.declared_resources}


def can_serve_a_pod(resources: Iterable[str]) -> bool:
    """Return whether a pod can get a GPU from these GPU resources. Switches, cores or memory alone give it none."""
    return any((row := known(name)) is None or row.is_device or row.is_enough for name in resources)


def in_gpus(amounts: Mapping[str, int]) -> float:
    """Return the sum of these devices, in which a MIG device is as many sevenths of a GPU as its profile says."""
    devices = (name for name in amounts if (row := known(name)) is None or row.is_device)
    return sum(amounts[name] * share_of_gpu(name) for name in devices)


def share_of_gpu(device: str) -> float:
    found = re.search(r"mig-(\d)g", device)
    return int(found[1]) / 7 if found else 1
