"""The parts of a pod that we use. A large fleet has tens of thousands, so they share all that they can."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import Decimal
from operator import add
from typing import NamedTuple

from .interning import interned, interned_json
from .objects import Json, Object, condition, extended_resources, moment
from .quantities import parse_quantity

NO_EXIT: Json = {}
KUBERNETES_CONDITIONS = ("Pod", "Containers", "Initialized", "Ready", "DisruptionTarget")  # by their start
SHARED_MEMORY = "/dev/shm"


class Container(NamedTuple):
    name: str
    image: str
    is_init: bool
    ready: bool
    restarts: int
    state: str  # waiting, running or terminated; empty before the kubelet's first report
    running_since: float | None
    waiting_for: str | None
    waiting_message: str
    last_exit: Json  # the latest termination that was a failure of its own, not a reboot; or empty
    probe_budget: int  # how long its startup probe waits, if it has one
    memory_limit: Decimal  # zero for none
    completed_at: str = ""  # when it ended without an error; parsed only if it is needed

    @property
    def progressed_at(self) -> float:
        """Return when it began its present run or completed, or else zero."""
        return self.running_since or moment(self.completed_at) or 0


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
    has_empty_dir_data: bool  # an emptyDir that is more than shared memory
    config_maps: frozenset[str]
    owner: str = ""  # the UID of the controller that would replace it
    owner_name: str = ""
    amounts: dict[str, int] = field(default_factory=dict)  # of each of its `resources`
    ends_by: float | None = None  # by its activeDeadlineSeconds
    pod_group: str | None = None  # from Kubernetes' own gang scheduling
    conditions: dict[str, bool] = field(default_factory=dict)  # those that other controllers have set
    is_unschedulable: bool = False
    reason: str = ""  # with `message`, why the kubelet refused or ended the pod, or why it is not scheduled
    message: str = ""
    meant_for: str = ""  # the node of a DaemonSet's pod that is not scheduled yet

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
    exits = [status.get(part, {}).get("terminated") for part in ("state", "lastState")]
    failures = [ended for ended in exits if ended and ended.get("exitCode") and ended.get("reason") != "Unknown"]
    probe, state = spec.get("startupProbe", {}), status.get("state", {})
    waiting, ended = state.get("waiting", {}), state.get("terminated", {})
    return Container(
        name=interned(spec["name"]),
        image=interned(spec.get("image", "")),
        is_init=is_init,
        ready=status.get("ready", False),
        restarts=status.get("restartCount", 0),
        state=interned(next(iter(state), "")),
        running_since=moment(state.get("running", {}).get("startedAt")),
        waiting_for=waiting.get("reason"),
        waiting_message=waiting.get("message", ""),
        memory_limit=parse_quantity(spec.get("resources", {}).get("limits", {}).get("memory", 0)),
        completed_at="" if ended.get("exitCode") else ended.get("finishedAt") or "",
        last_exit=failures[0] if failures else NO_EXIT,
        probe_budget=probe.get("initialDelaySeconds", 0)
        + probe.get("periodSeconds", 0) * probe.get("failureThreshold", 0),
    )


def mounted_config_maps(pod_spec: Json) -> frozenset[str]:
    return frozenset(volume["configMap"]["name"] for volume in pod_spec.get("volumes") or () if "configMap" in volume)


def _is_shared_memory(volume: Json, containers: list[Json]) -> bool:
    """Whether an emptyDir is in memory and mounted at /dev/shm alone, as PyTorch and NCCL need it."""
    mounts = (mount for container in containers for mount in container.get("volumeMounts") or ())
    paths = (mount["mountPath"].rstrip("/") for mount in mounts if mount["name"] == volume["name"])
    return volume["emptyDir"].get("medium") == "Memory" and set(paths) == {SHARED_MEMORY}


def _amounts(spec: Json) -> dict[str, int]:
    """Return how much of each extended resource the pod takes: its containers' sum, or an init container's need."""
    total: dict[str, int] = {}
    for kind, combine in (("containers", add), ("initContainers", max)):
        for resources in filter(None, (container.get("resources") for container in spec.get(kind, ()))):
            own = extended_resources({**resources.get("requests", {}), **resources.get("limits", {})})
            total.update({name: combine(total.get(name, 0), count) for name, count in own.items()})
    return total


def _pod_group(spec: Json) -> str | None:
    """Return the pod's group, which Kubernetes 1.35 names in `workloadRef`, and later versions in `schedulingGroup`."""
    if reference := spec.get("workloadRef"):
        return "-".join(filter(None, map(reference.get, ("name", "podGroup", "podGroupReplicaKey"))))
    return (spec.get("schedulingGroup") or {}).get("podGroupName")


def _claim_names(spec: Json, status: Json) -> list[str]:
    """Return the pod's ResourceClaims: named ones, those made from templates, and the one for extended resources."""
    made = (*(status.get("resourceClaimStatuses") or ()), status.get("extendedResourceClaimStatus") or {})
    return [name for each in (*(spec.get("resourceClaims") or ()), *made) if (name := each.get("resourceClaimName"))]


def _meant_for(spec: Json) -> str:
    """Return the one node that the pod's affinity names, which is how a DaemonSet places its pods."""
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    )
    fields = (each for term in (required or {}).get("nodeSelectorTerms", ()) for each in term.get("matchFields", ()))
    return next((each["values"][0] for each in fields if each["operator"] == "In"), "")


def parse_pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    statuses = {s["name"]: s for part in ("initContainerStatuses", "containerStatuses") for s in status.get(part, ())}
    specs = [(c, part == "initContainers") for part in ("initContainers", "containers") for c in spec.get(part, ())]
    amounts, started = _amounts(spec), moment(status.get("startTime") or meta.get("creationTimestamp")) or 0.0
    controller: Json = next((o for o in meta.get("ownerReferences") or () if o.get("controller")), {})
    others = (c for c in status.get("conditions") or () if not c["type"].startswith(KUBERNETES_CONDITIONS))
    ready, prefix = condition(raw, "Ready"), f"{meta.get('namespace')}/"
    owners = [
        o for o in meta.get("ownerReferences") or () if (o.get("apiVersion"), o["kind"]) == ("apps/v1", "DaemonSet")
    ]
    scheduled = condition(raw, "PodScheduled")
    empty_dirs = [volume for volume in spec.get("volumes") or () if "emptyDir" in volume]
    return Pod(
        **Object.metadata(raw),
        node=interned(spec.get("nodeName", "")),
        phase=interned(status.get("phase", "Pending")),
        ready=ready.get("status") == "True" and "deletionTimestamp" not in meta,
        ready_changed=moment(ready.get("lastTransitionTime")) or 0.0,
        started=started,
        deletion_deadline=moment(meta.get("deletionTimestamp")),
        finalizers=meta.get("finalizers", []),
        containers=[_parse_container(c, is_init, statuses.get(c["name"], {})) for c, is_init in specs],
        resources=interned(frozenset(amounts)),
        claims=interned(frozenset(prefix + name for name in _claim_names(spec, status))),
        daemonset=interned(prefix + owners[0]["name"] if owners else None),
        node_selector=interned_json(spec.get("nodeSelector") or {}),
        runtime_class=spec.get("runtimeClassName"),
        tolerations=interned_json(spec.get("tolerations", [])),
        has_empty_dir=bool(empty_dirs),
        has_empty_dir_data=not all(_is_shared_memory(volume, [c for c, _ in specs]) for volume in empty_dirs),
        config_maps=interned(mounted_config_maps(spec)),
        owner=interned(controller.get("uid", "")),
        owner_name=interned(controller.get("name", "")),
        amounts=interned_json(amounts),
        ends_by=started + spec["activeDeadlineSeconds"] if spec.get("activeDeadlineSeconds") else None,
        pod_group=_pod_group(spec),
        conditions=interned_json({each["type"]: each.get("status") == "True" for each in others}),
        is_unschedulable=scheduled.get("reason") == "Unschedulable",
        reason=interned(status.get("reason", "")),
        message=interned(status.get("message") or scheduled.get("message", "")),
        meant_for="" if spec.get("nodeName") else _meant_for(spec),
    )
