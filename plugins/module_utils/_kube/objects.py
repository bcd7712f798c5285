"""The parts of API objects that we use. Each is built from raw JSON as it arrives, and the rest is dropped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from .._common.times import parse_timestamp
from .quantities import parse_quantity

Json = dict[str, Any]


def _moment(text: str | None) -> float | None:
    return parse_timestamp(text) if text else None


def _condition(raw: Json, kind: str) -> Json:
    return next((entry for entry in raw.get("status", {}).get("conditions") or () if entry["type"] == kind), {})


def _extended_resources(quantities: Json) -> dict[str, int]:
    """A kubelet keeps a withdrawn resource at "0", so zero counts as absent."""
    return {name: count for name, text in quantities.items() if "/" in name and (count := int(parse_quantity(text)))}


@dataclass(frozen=True)
class Object:
    name: str
    namespace: str
    uid: str
    version: str
    labels: dict[str, str]
    annotations: dict[str, str]
    created: float
    controller: str | None  # the kind of the owner that manages it

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @staticmethod
    def metadata(raw: Json) -> Json:
        meta = raw["metadata"]
        annotations = dict(meta.get("annotations") or {})
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        owners = meta.get("ownerReferences") or ()
        return {
            "name": meta.get("name", ""),
            "namespace": meta.get("namespace", ""),
            "uid": meta.get("uid", ""),
            "version": meta.get("resourceVersion", ""),
            "labels": meta.get("labels") or {},
            "annotations": annotations,
            "created": _moment(meta.get("creationTimestamp")) or 0.0,
            "controller": next((owner["kind"] for owner in owners if owner.get("controller")), None),
        }


def parse_object(raw: Json) -> Object:
    return Object(**Object.metadata(raw))


@dataclass(frozen=True)
class Writer:
    manager: str
    operation: str
    spec: Json  # the fields that it last set, as nested keys


def _owned(fields: Json) -> Json:
    return {key[2:]: _owned(inner) for key, inner in fields.items() if key.startswith("f:")}


@dataclass(frozen=True)
class Document(Object):
    """An object that is small and rare enough to keep nearly whole."""

    body: Json
    last_written: float
    writers: list[Writer]


def parse_document(raw: Json) -> Document:
    meta = Object.metadata(raw)
    entries = raw["metadata"].get("managedFields") or ()
    writes = [_moment(entry.get("time")) or 0.0 for entry in entries]
    writers = [
        Writer(e.get("manager", ""), e["operation"], _owned(e.get("fieldsV1", {}).get("f:spec", {}))) for e in entries
    ]
    body = {key: value for key, value in raw.items() if key != "metadata"}
    return Document(**meta, body=body, last_written=max([meta["created"], *writes]), writers=writers)


@dataclass(frozen=True)
class Node(Object):
    taints: list[Json]  # exactly as read, because other people's go back unchanged
    cordoned: bool
    ready: bool
    allocatable: dict[str, int]
    capacity: dict[str, int]
    os_image: str
    cpus: float
    kernel: str = ""
    address: str = ""


def parse_node(raw: Json) -> Node:
    spec, status = raw.get("spec", {}), raw.get("status", {})
    return Node(
        **Object.metadata(raw),
        taints=spec.get("taints") or [],
        cordoned=spec.get("unschedulable", False),
        ready=_condition(raw, "Ready").get("status") == "True",
        allocatable=_extended_resources(status.get("allocatable", {})),
        capacity=_extended_resources(status.get("capacity", {})),
        os_image=status.get("nodeInfo", {}).get("osImage", ""),
        cpus=float(parse_quantity(status.get("capacity", {}).get("cpu", 0))),
        kernel=status.get("nodeInfo", {}).get("kernelVersion", ""),
        address=next((each["address"] for each in status.get("addresses", ()) if each["type"] == "InternalIP"), ""),
    )


@dataclass(frozen=True)
class Container:
    name: str
    image: str
    is_init: bool
    ready: bool
    restarts: int
    state: Json
    last_exit: Json  # the latest termination that was a failure of its own, not a reboot; or empty
    probe_budget: int  # how long its startup probe waits, if it has one
    memory_limit: Decimal  # zero for none

    @property
    def waiting_for(self) -> str | None:
        reason: str | None = self.state.get("waiting", {}).get("reason")
        return reason


@dataclass(frozen=True)
class Pod(Object):
    node: str
    phase: str
    ready: bool  # and not terminating
    ready_changed: float
    started: float
    deletion_deadline: float | None  # the end of its grace period, not the time of the request
    finalizers: list[str]
    containers: list[Container]  # init containers first
    resources: frozenset[str]
    claims: frozenset[str]  # the keys of its ResourceClaims
    daemonset: str | None  # the key of the one that controls it
    node_selector: dict[str, str]
    runtime_class: str | None
    tolerations: list[Json]
    has_empty_dir: bool
    config_maps: frozenset[str]

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_static(self) -> bool:
        return "kubernetes.io/config.mirror" in self.annotations

    @property
    def terminating(self) -> bool:
        return self.deletion_deadline is not None


def _parse_container(spec: Json, is_init: bool, status: Json) -> Container:
    exits = [status.get(field, {}).get("terminated") for field in ("state", "lastState")]
    failures = [ended for ended in exits if ended and ended.get("exitCode") and ended.get("reason") != "Unknown"]
    probe = spec.get("startupProbe", {})
    return Container(
        name=spec["name"],
        image=spec.get("image", ""),
        is_init=is_init,
        ready=status.get("ready", False),
        restarts=status.get("restartCount", 0),
        state=status.get("state", {}),
        memory_limit=parse_quantity(spec.get("resources", {}).get("limits", {}).get("memory", 0)),
        last_exit=failures[0] if failures else {},
        probe_budget=probe.get("initialDelaySeconds", 0)
        + probe.get("periodSeconds", 0) * probe.get("failureThreshold", 0),
    )


def mounted_config_maps(pod_spec: Json) -> frozenset[str]:
    return frozenset(volume["configMap"]["name"] for volume in pod_spec.get("volumes") or () if "configMap" in volume)


def parse_pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    statuses = {s["name"]: s for field in ("initContainerStatuses", "containerStatuses") for s in status.get(field, ())}
    specs = [(c, field == "initContainers") for field in ("initContainers", "containers") for c in spec.get(field, ())]
    asked = [c.get("resources", {}).get(kind, {}) for c, _ in specs for kind in ("limits", "requests")]
    ready, prefix = _condition(raw, "Ready"), f"{meta.get('namespace')}/"
    claims = [
        c.get("resourceClaimName") for c in (*spec.get("resourceClaims", ()), *status.get("resourceClaimStatuses", ()))
    ]
    owners = [
        o for o in meta.get("ownerReferences") or () if (o.get("apiVersion"), o["kind"]) == ("apps/v1", "DaemonSet")
    ]
    return Pod(
        **Object.metadata(raw),
        node=spec.get("nodeName", ""),
        phase=status.get("phase", "Pending"),
        ready=ready.get("status") == "True" and "deletionTimestamp" not in meta,
        ready_changed=_moment(ready.get("lastTransitionTime")) or 0.0,
        started=_moment(status.get("startTime") or meta.get("creationTimestamp")) or 0.0,
        deletion_deadline=_moment(meta.get("deletionTimestamp")),
        finalizers=meta.get("finalizers", []),
        containers=[_parse_container(c, is_init, statuses.get(c["name"], {})) for c, is_init in specs],
        resources=frozenset(name for quantities in asked for name in _extended_resources(quantities)),
        claims=frozenset(prefix + name for name in claims if name),
        daemonset=prefix + owners[0]["name"] if owners else None,
        node_selector=spec.get("nodeSelector") or {},
        runtime_class=spec.get("runtimeClassName"),
        tolerations=spec.get("tolerations", []),
        has_empty_dir=any("emptyDir" in volume for volume in spec.get("volumes") or ()),
        config_maps=mounted_config_maps(spec),
    )


@dataclass(frozen=True)
class DaemonSet(Object):
    pod_labels: dict[str, str]
    pod_annotations: dict[str, str]
    pod_spec: Json
    on_delete: bool
    observed: bool  # its controller has seen the current template
    desired: int
    updated: int
    unavailable: int

    @property
    def tolerations(self) -> list[Json]:
        return list(self.pod_spec.get("tolerations") or ())

    def with_tolerations(self, tolerations: list[Json]) -> DaemonSet:
        return replace(self, pod_spec={**self.pod_spec, "tolerations": tolerations})


def parse_daemonset(raw: Json) -> DaemonSet:
    template, status = raw["spec"]["template"], raw.get("status", {})
    return DaemonSet(
        **Object.metadata(raw),
        pod_labels=template["metadata"].get("labels") or {},
        pod_annotations=template["metadata"].get("annotations") or {},
        pod_spec=template["spec"],
        on_delete=raw["spec"].get("updateStrategy", {}).get("type") == "OnDelete",
        observed=status.get("observedGeneration", 0) >= raw["metadata"].get("generation", 0),
        desired=status.get("desiredNumberScheduled", 0),
        updated=status.get("updatedNumberScheduled", 0),
        unavailable=status.get("numberUnavailable", 0),
    )


@dataclass(frozen=True)
class Revision(Object):
    owner: str
    number: int


def parse_revision(raw: Json) -> Revision:
    owners = raw["metadata"].get("ownerReferences") or [{"uid": ""}]
    return Revision(**Object.metadata(raw), owner=owners[0]["uid"], number=raw["revision"])


@dataclass(frozen=True)
class Event(Object):
    message: str
    last_seen: float


def parse_event(raw: Json) -> Event:
    meta = Object.metadata(raw)
    times = (raw.get("lastTimestamp"), (raw.get("series") or {}).get("lastObservedTime"), raw.get("eventTime"))
    return Event(
        **meta, message=raw.get("message", ""), last_seen=_moment(next(filter(None, times), None)) or meta["created"]
    )
