"""How the operator's controllers keep the DaemonSets of their objects, and report on them."""

from ..api import path_of
from .operands import digest
from .world import is_driver

HASH = "nvidia.com/last-applied-hash"
RESOURCES = {"ClusterPolicy": "clusterpolicies", "GPUCluster": "gpuclusters", "NVIDIADriver": "nvidiadrivers"}


def owned_by(world, owner):
    references = ((live, live["metadata"].get("ownerReferences", [{}])[0]) for live in world.daemonsets.all())
    return [live for live, reference in references if reference.get("uid") == owner["metadata"]["uid"]]


def keep(world, namespace, owner, daemonsets, orphans_drivers=False):
    """A DaemonSet that is not wanted goes with all its pods, unless NVIDIADriver objects take its drivers over."""
    names = [wanted["metadata"]["name"] for wanted in daemonsets]
    for live in owned_by(world, owner):
        if live["metadata"]["name"] not in names:
            propagation = "Orphan" if orphans_drivers and is_driver(live) else "Background"
            world.api.delete("daemonsets", live["metadata"]["name"], namespace, propagationPolicy=propagation)
    for name, wanted in zip(names, daemonsets, strict=True):
        live = world.daemonsets.get(name, namespace)
        wanted["metadata"]["annotations"] = {HASH: digest(wanted)}
        if live is None:
            world.api.create("daemonsets", wanted, namespace, ignore=[409])
        elif live["metadata"]["annotations"].get(HASH) != wanted["metadata"]["annotations"][HASH]:
            world.api.request("PUT", path_of("daemonsets", name, namespace), wanted, ignore=[404, 409])


def are_ready(world, owner):
    """A DaemonSet that wants no pods counts as ready, so this holds when taints keep every operand off."""
    return all(
        status["desiredNumberScheduled"] == status["numberReady"] == status.get("updatedNumberScheduled", 0)
        for status in (live["status"] for live in owned_by(world, owner))
    )


def report(world, owner, error=None, **status):
    """Write the object's state and conditions. `error` is a reason and a message."""
    reason, message = error or ("Ready", "")
    conditions = [
        {"type": "Ready", "status": str(not error), "reason": "Error" if error else "Reconciled", "message": ""},
        {"type": "Error", "status": str(bool(error)), "reason": reason, "message": message},
    ]
    status = {"state": "notReady" if error else "ready", "conditions": conditions, **status}
    if not status.items() <= owner.get("status", {}).items():
        name = owner["metadata"]["name"]
        world.api.patch(RESOURCES[owner["kind"]], f"{name}/status", {"status": status}, ignore=[404])
