"""The RBAC permissions of each access tier. A tier includes the permissions of the tiers before it."""

from __future__ import annotations

from collections.abc import Iterable

from .._cluster import heartbeats
from .._cluster.snapshot import CLUSTER_POLICIES, GPU_CLUSTERS, NVIDIA_DRIVERS
from .._common.stored import NAMESPACE, REBOOT_NAMESPACE, TEST_NAMESPACE
from .._kube.api import events
from .._kube.api.permissions import allowing
from .._kube.api.resources import (
    CONFIG_MAPS,
    DAEMONSETS,
    EVENTS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    REVISIONS,
    SECRETS,
    Resource,
)
from .._kube.dra import CLAIM_VERSIONS
from .._kube.limits import LIMIT_RANGES
from .._kube.objects import DaemonSet, parse_document
from .._kube.workloads.disruption import BUDGETS
from .._kube.workloads.job_deadlines import DEADLINE_SOURCES
from .._rollout.permissions import (
    Permissions,
    to_evict,
    to_exec,
    to_follow_slices,
    to_launch_pods,
    to_restart_operands,
    to_take_nodes,
)
from .taints import admission
from .taints.admission_policy import POLICY_NAME

TIERS = ("read", "taints", "rollouts", "exec", "reboot")
NOTHING: Permissions = frozenset()
ADMISSION = [
    Resource(f"{admission.GROUP}/v1", kind, parse_document) for kind in (admission.POLICIES, admission.BINDINGS)
]


def of_tier(tier: str, operator_namespace: str | None, stand_alone: Iterable[DaemonSet]) -> Permissions:
    """Return all permissions of the tier. `stand_alone` are the DaemonSets whose tolerations we may have to patch."""
    added = (
        _to_read(operator_namespace),
        _to_taint(stand_alone),
        _to_roll(operator_namespace),
        to_exec(operator_namespace) if operator_namespace else NOTHING,
        to_launch_pods(REBOOT_NAMESPACE),
    )
    return NOTHING.union(*added[: TIERS.index(tier) + 1])


def to_read_release(namespace: str) -> Permissions:
    """Return the permission to read a Helm release. It covers all Secrets there, as RBAC cannot narrow a list."""
    return allowing("list", SECRETS, namespace)


def to_taint_at_admission() -> Permissions:
    """Return the permissions to manage and test the admission policy.

    They are wider than needed, because RBAC cannot limit `create` to one name, nor to the dry run of a Node that tests
    the policy.
    """
    return admission.TO_TRY.union(
        *(allowing("create", kind) | allowing("patch delete", kind, name=POLICY_NAME) for kind in ADMISSION)
    )


def _to_read(operator_namespace: str | None) -> Permissions:
    anywhere = [
        allowing("get list watch", NODES),
        allowing("get list watch", DAEMONSETS),
        allowing("list watch", PODS),
        allowing("list", BUDGETS),
        *(allowing("list", kind) for kinds in DEADLINE_SOURCES.values() for kind in kinds),
        allowing("list", CLUSTER_POLICIES),
        allowing("list watch", GPU_CLUSTERS),
        allowing("list watch", NVIDIA_DRIVERS),
        allowing("get list", CLAIM_VERSIONS[0]),
        to_follow_slices(),
        *(allowing("get", NAMESPACES, name=name) for name in ("kube-system", NAMESPACE)),
        *(allowing("get list", kind) for kind in ADMISSION),
        allowing("list", LEASES, NAMESPACE),
        allowing("get", CONFIG_MAPS, NAMESPACE),
    ]
    if operator_namespace is None:
        return NOTHING.union(*anywhere)
    return allowing("get", PODS, operator_namespace, "log").union(
        *anywhere,
        allowing("get", PODS, operator_namespace, "proxy"),
        allowing("list", REVISIONS, operator_namespace),
        allowing("list", CONFIG_MAPS, operator_namespace),
        allowing("list", LIMIT_RANGES, operator_namespace),
        allowing("list", EVENTS, operator_namespace),
    )


def _to_taint(stand_alone: Iterable[DaemonSet]) -> Permissions:
    """Return the permissions to taint nodes and to patch the tolerations of these DaemonSets.

    The DaemonSets are listed by name, because whoever may patch a DaemonSet may run anything on its nodes.
    """
    return allowing("patch", NODES).union(
        allowing("patch", NAMESPACES, name=NAMESPACE),  # for the cluster's pause
        *(allowing("patch", DAEMONSETS, d.namespace, name=d.name) for d in stand_alone),
    )


def _to_roll(operator_namespace: str | None) -> Permissions:
    granted = to_take_nodes(operator_namespace) | to_evict() | allowing("create", EVENTS, events.NAMESPACE)
    granted |= allowing("list watch", LEASES, heartbeats.NAMESPACE)
    granted |= to_launch_pods(TEST_NAMESPACE) | allowing("create", CLAIM_VERSIONS[0], TEST_NAMESPACE)
    if operator_namespace is None:
        return granted
    return granted | to_restart_operands(operator_namespace) | allowing("get", PODS, operator_namespace)
