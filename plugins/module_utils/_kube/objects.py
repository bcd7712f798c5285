"""The parts of API objects that we use. Each class is built from raw JSON as it arrives, and the rest is dropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple

from .._common.times import parse_timestamp
from .interning import interned, interned_json, interned_texts
from .quantities import parse_quantity

Json = dict[str, Any]
OF_KUBELET = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")  # node conditions


def moment(text: str | None) -> float | None:
    """Return an API timestamp in seconds since the epoch, or None if it is not set."""
    return parse_timestamp(text) if text else None


def condition(raw: Json, kind: str) -> Json:
    """Return the object's status condition of this type, or an empty mapping."""
    entries: Sequence[Json] = raw.get("status", {}).get("conditions") or ()
    for entry in entries:
        if entry["type"] == kind:
            return entry
    return {}


def extended_resources(quantities: Json) -> dict[str, int]:
    """Return the counts of the extended resources, such as `nvidia.com/gpu`.

    A count of zero is left out, because a kubelet keeps a withdrawn resource at "0".
    """
    return {name: count for name, text in quantities.items() if "/" in name and (count := int(parse_quantity(text)))}


@dataclass(frozen=True)
class Object:
    """The metadata that all API objects have. `version` is the resourceVersion."""

    name: str
    namespace: str
    uid: str
    version: str
    labels: dict[str, str]
    annotations: dict[str, str]
    created: float
    controller: str | None  # the kind of the owner that is the object's controller

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @staticmethod
    def metadata(raw: Json, intern: Callable[[Any], Any] = interned_json) -> Json:
        """Return the fields of this class from a raw object, as keyword arguments for a subclass."""
        meta = raw["metadata"]
        annotations = dict(meta.get("annotations") or {})
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        owners = meta.get("ownerReferences") or ()
        return {
            "name": meta.get("name", ""),
            "namespace": interned(meta.get("namespace", "")),
            "uid": meta.get("uid", ""),
            "version": meta.get("resourceVersion", ""),
            "labels": intern(meta.get("labels") or {}),
            "annotations": intern(annotations),
            "created": moment(meta.get("creationTimestamp")) or 0.0,
            "controller": interned(next((owner["kind"] for owner in owners if owner.get("controller")), None)),
        }


def parse_object(raw: Json) -> Object:
    return Object(**Object.metadata(raw))


@dataclass(frozen=True)
class Writer:
    """One entry of an object's `managedFields`."""

    manager: str
    operation: str
    spec: Json  # the spec fields that this manager last set, as nested keys
    time: float = 0


def _owned(fields: Json) -> Json:
    return {key[2:]: _owned(inner) for key, inner in fields.items() if key.startswith("f:")}


@dataclass(frozen=True)
class Document(Object):
    """An object that is kept nearly whole, because its kind is small and rare. `body` is all but the metadata."""

    body: Json
    last_written: float
    writers: list[Writer]


def parse_document(raw: Json) -> Document:
    meta = Object.metadata(raw)
    entries = raw["metadata"].get("managedFields") or ()
    writes = [moment(entry.get("time")) or 0.0 for entry in entries]
    writers = [
        Writer(entry.get("manager", ""), entry["operation"], _owned(entry.get("fieldsV1", {}).get("f:spec", {})), time)
        for entry, time in zip(entries, writes)
    ]
    body = {key: value for key, value in raw.items() if key != "metadata"}
    if body.get("data"):  # every MIG manager publishes its own copy of the same file
        body["data"] = interned_texts(body["data"])
    return Document(**meta, body=body, last_written=max([meta["created"], *writes]), writers=writers)


class Device(NamedTuple):
    name: str
    attributes: dict[str, str]
    taints: tuple[str, ...]  # only those that keep claims away


@dataclass(frozen=True)
class ResourceSlice(Object):
    node: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


@dataclass(frozen=True)
class Node(Object):
    taints: list[Json]  # exactly as read, because other people's taints are written back unchanged
    cordoned: bool
    ready: bool
    allocatable: dict[str, int]
    capacity: dict[str, int]
    os_image: str
    cpus: float
    kernel: str = ""
    address: str = ""
    boot_id: str = ""
    ready_changed: float = 0
    conditions: tuple[Condition, ...] = ()  # those that other controllers than the kubelet have set
    # A reader of the cluster adds these two, which the Node object itself does not show.
    slices: Sequence[ResourceSlice] | None = ()  # None if they may not be read
    declared_resources: frozenset[str] = frozenset()  # those of its resources that the user has asked us to count

    @property
    def versions(self) -> tuple[str, ...]:
        """Return the versions of the node and its slices, which change whenever anything here does."""
        return (self.version, *(each.version for each in self.slices or ()))


def parse_node(raw: Json) -> Node:
    spec, status = raw.get("spec", {}), raw.get("status", {})
    ready, others = condition(raw, "Ready"), (c for c in status.get("conditions") or () if c["type"] not in OF_KUBELET)
    return Node(
        **Object.metadata(raw, interned_texts),
        taints=interned_json(spec.get("taints") or []),
        cordoned=spec.get("unschedulable", False),
        ready=ready.get("status") == "True",
        allocatable=extended_resources(status.get("allocatable", {})),
        capacity=extended_resources(status.get("capacity", {})),
        os_image=status.get("nodeInfo", {}).get("osImage", ""),
        cpus=float(parse_quantity(status.get("capacity", {}).get("cpu", 0))),
        kernel=status.get("nodeInfo", {}).get("kernelVersion", ""),
        address=next((each["address"] for each in status.get("addresses", ()) if each["type"] == "InternalIP"), ""),
        boot_id=status.get("nodeInfo", {}).get("bootID", ""),
        ready_changed=moment(ready.get("lastTransitionTime")) or 0,
        conditions=interned(tuple(Condition(*(each.get(key, "") for key in Condition._fields)) for each in others)),
    )


@dataclass(frozen=True)
class DaemonSet(Object):
    pod_labels: dict[str, str]
    pod_annotations: dict[str, str]
    pod_spec: Json
    on_delete: bool
    observed: bool  # the DaemonSet controller has seen the current template
    desired: int
    updated: int
    controller_name: str = ""

    @property
    def tolerations(self) -> list[Json]:
        return list(self.pod_spec.get("tolerations") or ())

    def with_tolerations(self, tolerations: list[Json]) -> DaemonSet:
        return replace(self, pod_spec={**self.pod_spec, "tolerations": tolerations})


def parse_daemonset(raw: Json) -> DaemonSet:
    template, status = raw["spec"]["template"], raw.get("status", {})
    owners = raw["metadata"].get("ownerReferences") or ()
    return DaemonSet(
        **Object.metadata(raw),
        pod_labels=template["metadata"].get("labels") or {},
        pod_annotations=template["metadata"].get("annotations") or {},
        pod_spec=template["spec"],
        on_delete=raw["spec"].get("updateStrategy", {}).get("type") == "OnDelete",
        observed=status.get("observedGeneration", 0) >= raw["metadata"].get("generation", 0),
        desired=status.get("desiredNumberScheduled", 0),
        updated=status.get("updatedNumberScheduled", 0),
        controller_name=next((owner.get("name", "") for owner in owners if owner.get("controller")), ""),
    )


@dataclass(frozen=True)
class Revision(Object):
    """A ControllerRevision. `owner` is the UID of the object that owns it, such as a DaemonSet."""

    owner: str
    number: int


def parse_revision(raw: Json) -> Revision:
    owners = raw["metadata"].get("ownerReferences") or [{"uid": ""}]
    return Revision(**Object.metadata(raw), owner=owners[0]["uid"], number=raw["revision"])


@dataclass(frozen=True)
class Event(Object):
    message: str
    last_seen: float
    reason: str = ""
    is_warning: bool = False


def parse_event(raw: Json) -> Event:
    meta = Object.metadata(raw)
    times = (raw.get("lastTimestamp"), (raw.get("series") or {}).get("lastObservedTime"), raw.get("eventTime"))
    return Event(
        **meta,
        message=raw.get("message", ""),
        last_seen=moment(next(filter(None, times), None)) or meta["created"],
        reason=raw.get("reason", ""),
        is_warning=raw.get("type") == "Warning",
    )


@dataclass(frozen=True)
class LabelTimes(Object):
    """When the writer of each of an object's labels last changed that object. The label is no newer than that."""

    times: dict[str, float]


def parse_label_times(raw: Json) -> LabelTimes:
    entries = sorted(raw["metadata"].get("managedFields") or (), key=lambda entry: entry.get("time", ""))
    times = {
        label: moment(entry.get("time")) or 0.0
        for entry in entries
        for label in _owned(entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {}))
    }
    return LabelTimes(**Object.metadata(raw), times=times)
