"""The operator's driver upgrade controller, which acts only with `autoUpgrade: true`."""

import math

from . import validator
from .world import is_ready, labels_of

STATE = "nvidia.com/gpu-driver-upgrade-state"
ENABLED = "nvidia.com/gpu-driver-upgrade-enabled"
WAS_CORDONED = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
IDLE = (None, "upgrade-done", "upgrade-required")
RESTARTS_BEFORE_FAILURE = 10


class UpgradeController:
    def __init__(self, world, namespace):
        self._world, self._namespace = world, namespace

    def step(self, hosts, policy):
        """`hosts` are those of one ClusterPolicy or NVIDIADriver, and `policy` is its `upgradePolicy`."""
        enabled = "true" if policy.get("autoUpgrade") else None
        for host in hosts:
            if host.annotations.get(ENABLED) != enabled:
                host.patch({"metadata": {"annotations": {ENABLED: enabled}}})
            if not enabled:
                host.label({STATE: None})  # a cordon stays
            elif pods := host.driver_pods():
                state = host.labels.get(STATE)
                host.label({STATE: self._next(state, host, pods[0], _has_slot(host, hosts, policy)) or state})

    def _is_current(self, pod):
        if not (owners := _owner_ids(pod)):
            return False  # its DaemonSet has made way for an NVIDIADriver's
        revisions = [revision for revision in self._world.revisions.all() if _owner_ids(revision) == owners]
        newest = max(revisions, key=lambda revision: revision["revision"], default=pod)
        return labels_of(pod)["controller-revision-hash"] == labels_of(newest)["controller-revision-hash"]

    def _next(self, state, host, pod, has_slot):
        current = self._is_current(pod)
        match state:
            case None | "upgrade-done":
                return "upgrade-done" if current else _require_upgrade(host)  # done, Ready or not
            case "upgrade-required" if has_slot:
                return "cordon-required"
            case "cordon-required":
                host.cordon(True)
                return "pod-deletion-required"
            case "pod-deletion-required":
                return self._evict(host)
            case "pod-restart-required":
                return _restart(host, pod, current)
            case "validation-required" if any(map(is_ready, host.pods(validator.APP))):
                return "uncordon-required"
            case "upgrade-failed" if current and is_ready(pod):
                return "uncordon-required"  # without validation
            case "uncordon-required":
                host.cordon(WAS_CORDONED in host.annotations)
                host.patch({"metadata": {"annotations": {WAS_CORDONED: None}}})
                return "upgrade-done"
        return None

    def _evict(self, host):
        pods = host.gpu_pods()
        if any("ownerReferences" not in pod["metadata"] for pod in pods):
            return "upgrade-failed"
        for pod in pods:
            self._world.api.evict(pod)
        return None if pods else "pod-restart-required"


def _owner_ids(item):
    return [owner["uid"] for owner in item["metadata"].get("ownerReferences", [])]


def _require_upgrade(host):
    if host.cordoned:
        host.patch({"metadata": {"annotations": {WAS_CORDONED: "true"}}})
    return "upgrade-required"


def _restart(host, pod, current):
    if not current:
        host.delete_pods(labels_of(pod)["app"])
    elif is_ready(pod):
        return "validation-required"
    elif any(s["restartCount"] > RESTARTS_BEFORE_FAILURE for s in pod["status"].get("containerStatuses", [])):
        return "upgrade-failed"
    return None


def _has_slot(host, hosts, policy):
    """A failed node keeps its slot, any cordon uses up the budget, and a cordoned node jumps the queue."""
    if host.labels.get("nvidia.com/gpu-driver-upgrade.skip") == "true":
        return False
    busy = [other for other in hosts if other.labels.get(STATE) not in IDLE]
    out = [other for other in hosts if other.cordoned or other in busy]
    limit = str(policy.get("maxUnavailable", "25%"))
    room = math.ceil(len(hosts) * int(limit[:-1]) / 100) if limit.endswith("%") else int(limit)
    return host.cordoned or (len(busy) < (policy.get("maxParallelUpgrades") or len(hosts)) and len(out) < room)
