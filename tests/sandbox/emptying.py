"""Removes what a test has left in the cluster.

It deletes in etcd, many objects in one transaction. Through the API server each pod and Event would take requests of
its own, and for half a minute after a namespace's deletion every write to its successor would take an extra lookup.
"""

from .api import path_of
from .waiting import wait_until

NAMESPACES = "/registry/namespaces/"
# These go first, or their controllers would put back what they own.
OWNERS = tuple(f"/registry/{kind}/" for kind in ("nvidia.com", "deployments", "replicasets", "daemonsets", "jobs"))
DRA = ("deviceclasses", "devicetaintrules", "resourceslices")
CLUSTER_WIDE = tuple(
    f"/registry/{kind}/"
    for kind in ("nvidia.com", "minions", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings", *DRA)
)
BUILT_IN = (
    "/registry/namespaces/default",
    "/registry/configmaps/default/kube-root-ca.crt",
    "/registry/serviceaccounts/default/default",
    "/registry/services/specs/default/kubernetes",
)
BESIDE_NODE_LEASES = tuple(f"/registry/{kind}/kube-node-lease/" for kind in ("leases", "roles", "rolebindings"))


def empty(store, world):
    """Return once the simulator, too, sees an empty cluster. CRDs and Kubernetes' own namespaces stay."""
    keys = store.keys("/registry/")
    named = (key.removeprefix(NAMESPACES) for key in keys if key.startswith(NAMESPACES))
    namespaces = {name for name in named if not name.startswith("kube-")}

    def is_left_over(key):
        is_namespaced = key.split("/")[-2] in namespaces or key.removeprefix(NAMESPACES) in namespaces
        return (is_namespaced or key.startswith(CLUSTER_WIDE + BESIDE_NODE_LEASES)) and key not in BUILT_IN

    def sweep(prefixes, *caches):
        found = [key for key in store.keys("/registry/") if key.startswith(prefixes) and is_left_over(key)]
        store.delete(found)
        return not any(cache.all() for cache in caches)

    owners = (world.daemonsets, world.policies, world.gpu_clusters, world.drivers)
    wait_until(lambda: sweep((*OWNERS, NAMESPACES), *owners), "the workloads to go")
    for resource in ("clusterroles", "clusterrolebindings"):
        world.api.request("DELETE", path_of(resource), labelSelector="gpuops.fleet/account")
    wait_until(lambda: sweep("/registry/", world.nodes, world.pods, *owners), "an empty cluster")
