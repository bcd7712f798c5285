"""The parts of ResourceSlices and ResourceClaims that we use, in any version of `resource.k8s.io`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .api.resources import Resource
from .interning import interned
from .objects import Device, Json, Object, ResourceSlice

VERSIONS = ("v1", "v1beta2", "v1beta1")  # the newest first


class Allocation(NamedTuple):
    driver: str
    device: str
    is_admin: bool  # admin access leaves the device free for other claims


@dataclass(frozen=True)
class ResourceClaim(Object):
    allocations: tuple[Allocation, ...]
    device_classes: tuple[str, ...]  # of the requests that are not for admin access


def _parse_device(raw: Json) -> Device:
    fields = raw.get("basic") or raw  # v1beta1 has them one level down
    attributes = {
        interned(name.rpartition("/")[2]): interned(str(next(iter(value.values()), "")))
        for name, value in (fields.get("attributes") or {}).items()
    }
    taints = (taint for taint in fields.get("taints") or () if taint.get("effect") in ("NoSchedule", "NoExecute"))
    texts = ("=".join(filter(None, (taint["key"], taint.get("value")))) + f":{taint['effect']}" for taint in taints)
    return Device(interned(raw["name"]), attributes, tuple(texts))


def parse_slice(raw: Json) -> ResourceSlice:
    spec, pool = raw["spec"], raw["spec"]["pool"]
    return ResourceSlice(
        **Object.metadata(raw),
        node=spec.get("nodeName", ""),
        pool=pool["name"],
        generation=pool.get("generation", 0),
        slices_in_pool=pool.get("resourceSliceCount", 1),
        devices=tuple(map(_parse_device, spec.get("devices") or ())),
    )


def parse_claim(raw: Json) -> ResourceClaim:
    allocation = (raw.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or ()
    requests = (
        choice
        for request in (raw["spec"].get("devices") or {}).get("requests") or ()
        for choice in request.get("firstAvailable") or [request.get("exactly") or request]
    )
    return ResourceClaim(
        **Object.metadata(raw),
        allocations=tuple(
            Allocation(each["driver"], each["device"], bool(each.get("adminAccess"))) for each in results
        ),
        device_classes=tuple(each.get("deviceClassName", "") for each in requests if not each.get("adminAccess")),
    )


SLICE_VERSIONS = [Resource(f"resource.k8s.io/{version}", "resourceslices", parse_slice) for version in VERSIONS]
CLAIM_VERSIONS = [Resource(f"resource.k8s.io/{version}", "resourceclaims", parse_claim) for version in VERSIONS]
