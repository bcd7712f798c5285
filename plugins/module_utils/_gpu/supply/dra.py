"""NVIDIA's DRA driver: the devices that a node's ResourceSlices offer, and those that a claim holds."""

from __future__ import annotations

from collections import Counter

from ..._kube.dra import ResourceClaim
from ..._kube.objects import Device, Node, ResourceSlice
from .resources import may_be_gpu, share_of_gpu

DRIVER = "gpu.nvidia.com"
DEVICE_CLASSES = {"gpu": "gpu.nvidia.com", "mig": "mig.nvidia.com", "vfio": "vfio.gpu.nvidia.com"}  # by `type`


def current_slices(node: Node) -> list[ResourceSlice]:
    """Return the slices of each pool's highest generation. The scheduler ignores the others."""
    slices = node.slices or ()
    newest = {each.pool: each.generation for each in sorted(slices, key=lambda each: each.generation)}
    return [each for each in slices if each.generation == newest[each.pool]]


def is_complete(node: Node) -> bool:
    """Return whether every slice of the current generation has been published."""
    slices = current_slices(node)
    published = Counter(each.pool for each in slices)
    return all(published[each.pool] >= each.slices_in_pool for each in slices)


def devices(node: Node) -> list[Device]:
    return [device for each in current_slices(node) for device in each.devices]


def offered(node: Node) -> dict[str, int]:
    """Return the number of devices that a claim can be given, by device class."""
    usable = (device for device in devices(node) if not device.taints)
    return dict(Counter(DEVICE_CLASSES.get(device.attributes.get("type", ""), DRIVER) for device in usable))


def gpu_count(node: Node) -> int:
    """Return the number of physical GPUs. One may be listed several times: whole, in MIG devices and for VFIO."""
    return len({_gpu_of(device) for device in devices(node)})


def _gpu_of(device: Device) -> str:
    return device.attributes.get("parentUUID") or device.attributes.get("uuid") or device.name.partition("-mig-")[0]


def attribute(node: Node, name: str) -> list[str]:
    """Return the distinct values that the node's devices have for an attribute, such as `driverVersion`."""
    return sorted({device.attributes[name] for device in devices(node) if name in device.attributes})


def offered_in_gpus(node: Node) -> float:
    """Return the devices that a claim can be given, in whole GPUs."""
    return min(sum(share_of_gpu(device.name) for device in devices(node) if not device.taints), gpu_count(node))


def gpus_held(claim: ResourceClaim | None) -> frozenset[str] | None:
    """Return the names of the GPU devices that a claim holds, or None if it is not for a GPU.

    A claim for admin access or for an IMEX channel holds no GPU. One that cannot be read, or is not allocated yet,
    may be for a GPU without our knowing for which.
    """
    if claim is None:
        return frozenset()
    if not claim.allocations:
        return frozenset() if any(map(may_be_gpu, claim.device_classes)) else None
    return frozenset(each.device for each in claim.allocations if may_be_gpu(each.driver) and not each.is_admin) or None


def has_admin_access(claim: ResourceClaim | None) -> bool:
    """Return whether the claim has been given admin access to a GPU of NVIDIA's DRA driver."""
    return claim is not None and any(each.driver == DRIVER and each.is_admin for each in claim.allocations)
