"""What disruptive work must be allowed to do. It is tested before the first cordon, not found out after a drain."""

from __future__ import annotations

from .._cluster.snapshot import CLUSTER_POLICIES
from .._common.errors import FleetError
from .._common.stored import NAMESPACE, REBOOT_NAMESPACE, TEST_NAMESPACE
from .._common.text import listed
from .._kube.api.client import Client
from .._kube.api.permissions import Permission, allowing, missing_permissions
from .._kube.api.resources import CONFIG_MAPS, DAEMONSETS, LEASES, NAMESPACES, NODES, PODS, REVISIONS
from .._kube.dra import SLICE_VERSIONS
from .scheduling.candidate import Candidate

Permissions = frozenset[Permission]


def to_take_nodes(operator_namespace: str | None) -> Permissions:
    """Return what claims need, besides the reads that any plan has made by then."""
    own = allowing("get watch patch", NODES) | allowing("watch", PODS)
    own |= allowing("get create patch delete", LEASES, NAMESPACE) | allowing("create patch", CONFIG_MAPS, NAMESPACE)
    if operator_namespace is None:
        return own
    own |= allowing("watch", CLUSTER_POLICIES) | allowing("watch", DAEMONSETS, operator_namespace)
    return own | allowing("watch", REVISIONS, operator_namespace) | allowing("watch", CONFIG_MAPS, operator_namespace)


def to_follow_slices() -> Permissions:
    return allowing("list watch", SLICE_VERSIONS[0])


def to_evict(namespace: str = "") -> Permissions:
    return allowing("create", PODS, namespace, "eviction")


def to_restart_operands(operator_namespace: str) -> Permissions:
    return allowing("delete", PODS, operator_namespace)


def to_exec(operator_namespace: str) -> Permissions:
    """Return both verbs of an exec: a WebSocket opens with a GET, and newer servers ask for `create` as well."""
    return allowing("get create", PODS, operator_namespace, "exec")


def to_launch_pods(namespace: str) -> Permissions:
    own = allowing("create delete", PODS, namespace) | allowing("get", PODS, namespace, "log")
    return own | allowing("get", NAMESPACES, name=namespace)


def to_carry_out(candidate: Candidate, operator_namespace: str | None) -> Permissions:
    plan, options, drain = candidate.plan, candidate.options.drain, candidate.drain
    needed: set[Permission] = set()
    for namespace in {pod.namespace for pod in drain.to_evict} if drain else ():
        needed |= allowing("delete", PODS, namespace) if options.disable_eviction else to_evict(namespace)
    if operator_namespace and plan.actions and not plan.hold:
        needed |= to_restart_operands(operator_namespace)
        needed |= to_exec(operator_namespace) if any(action.uses_exec for action in plan.actions) else set()
    if (test := candidate.options.acceptance_test) and test.image and not plan.hold:
        needed |= to_launch_pods(TEST_NAMESPACE)
    if any(action.reboots or action.may_need_reboot for action in plan.actions):
        needed |= to_launch_pods(REBOOT_NAMESPACE)
    return frozenset(needed)


def require(client: Client, permissions: Permissions) -> None:
    if any(permission.resource == "pods/exec" for permission in permissions):
        client.transport.session.require_websockets()
    if missing := missing_permissions(client, permissions):
        raise FleetError(
            f"Not allowed to {listed(map(str, missing), 10)}, so no node was taken out of service; "
            "grant that to this identity, as the role gpuops.fleet.access does."
        )
