"""Reads a snapshot of a fleet. The number of requests grows with the number of list pages, not with that of nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .._common.errors import FleetError
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.operands import DRIVER_SELECTOR, is_operator_owned
from .._gpu.operator import HELM_NAMESPACE, HELM_RELEASE, ConfigFiles, Operator, active_policy, uses_driver_objects
from .._kube.api.client import Client, Scope, on_node
from .._kube.api.errors import unless_forbidden
from .._kube.api.resources import CONFIG_MAPS, DAEMONSETS, NAMESPACES, NODES, PODS, REVISIONS, Resource
from .._kube.helm.releases import Release
from .._kube.helm.storage import read_revisions
from .._kube.helm.tree import lookup
from .._kube.limits import LIMIT_RANGES, Limits
from .._kube.objects import Document, Node, parse_document
from .._kube.pods import Pod
from .context import Context
from .dra import read_slices_of, with_slices

CLUSTER_POLICIES = Resource("nvidia.com/v1", "clusterpolicies", parse_document)
GPU_CLUSTERS = Resource("nvidia.com/v1alpha1", "gpuclusters", parse_document)
NVIDIA_DRIVERS = Resource("nvidia.com/v1alpha1", "nvidiadrivers", parse_document)


def read_nodes(client: Client) -> dict[str, Node]:
    return {node.name: node for node in client.list(NODES)}


def find_policy(client: Client, may_be_gpu_cluster: bool = True) -> Document | None:
    """Return the object that configures the operator: its ClusterPolicy, or else its GPUCluster."""
    policy = active_policy(client.list(CLUSTER_POLICIES))
    if policy is None and may_be_gpu_cluster:
        with unless_forbidden():
            policy = active_policy(client.list(GPU_CLUSTERS))
    return policy


def read_driver_objects(client: Client, policy: Document) -> Sequence[Document] | None:
    """Return the NVIDIADriver objects that are in use, or None if this identity may not list them."""
    with unless_forbidden():
        return client.list(NVIDIA_DRIVERS) if uses_driver_objects(policy) else ()
    return None


def read_policy(client: Client) -> Fleet:
    """Return a Fleet that has only the operator's settings: no nodes, and none of the operator's other objects."""
    return _with_operator(client, Fleet({}, client.now()), find_policy(client))


def read_outline(context: Context) -> Fleet:
    """Return a Fleet with the nodes, the DaemonSets and the operator's settings, but no pods or ConfigMaps.

    A GPUCluster is looked for only if the operator has DaemonSets.
    """
    client, fleet = context.client, _with_daemonsets(context, read_nodes(context.client))
    policy = find_policy(client, any(map(is_operator_owned, fleet.daemonsets)))
    return with_slices(client, _with_operator(client, fleet, policy))


def read_stack(context: Context, policy: Document) -> Fleet:
    """Return an outline without nodes, which is all that a LiveFleet needs to start from."""
    return with_slices(context.client, _with_operator(context.client, _with_daemonsets(context, {}), policy))


def _with_daemonsets(context: Context, nodes: dict[str, Node]) -> Fleet:
    return Fleet(nodes, context.client.now(), context.client.list(DAEMONSETS), declared=context.declared)


def _with_operator(client: Client, fleet: Fleet, policy: Document | None) -> Fleet:
    if policy is None:
        return fleet
    operator = Operator.observed(policy, fleet.daemonsets, (), (), read_driver_objects(client, policy))
    return replace(fleet, operator=replace(operator, lacks_drivers=_lacks_drivers(client, operator)))


def _lacks_drivers(client: Client, operator: Operator) -> bool:
    """Return whether a GPUCluster has no NVIDIADriver, although its release is set to install drivers.

    The GPUCluster itself looks the same whether or not the hosts have the driver, so only Helm's values can tell.
    """
    if not operator.uses_dra or operator.drivers is None or operator.drivers:
        return False
    with unless_forbidden():
        values = next((release.values for release in read_releases(client, operator, "", "")), {})
        return bool(lookup(values, "driver.nvidiaDriverCRD.enabled")) and lookup(values, "driver.enabled") is not False
    return False


def read_fleet(context: Context) -> Fleet:
    """Return the complete Fleet, including the operator's pods, ConfigMaps and driver revisions."""
    client, fleet = context.client, _with_daemonsets(context, read_nodes(context.client))
    fleet = _with_operands(client, with_slices(client, _with_operator(client, fleet, find_policy(client))))
    context.reader.learn_from(fleet)
    context.reader.occupancy.begin_plan(fleet)
    return fleet


def _with_operands(client: Client, fleet: Fleet) -> Fleet:
    if fleet.operator is None:
        return fleet
    own = Scope(fleet.operator.namespace)
    revisions = client.list(REVISIONS, replace(own, labels=DRIVER_SELECTOR))
    operator = replace(fleet.operator, revisions=revisions, config_maps=read_config_maps(client, own.namespace))
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in client.list(PODS, own):
        pods[pod.node].append(pod)
    return replace(fleet, operator=operator, pods=dict(pods))


def read_gpu_node(
    client: Client, name: str, fleet: Fleet, operator: Operator | None, just_read: Sequence[Pod] | None = None
) -> GpuNode | None:
    """Read one node of the fleet again, with its operand pods and slices. Return None if the node does not exist.

    `just_read` are all of the node's pods, if the caller has listed them.
    """
    if operator and just_read is None:
        just_read = client.list(PODS, on_node(name, operator.namespace))
    pods = [pod for pod in just_read or () if operator and pod.namespace == operator.namespace]
    node = client.get(NODES, name)
    slices = read_slices_of(client, fleet.slices, name) if fleet.slices and node else ()
    return fleet.node_from(fleet.completed(node, slices), pods, operator, client.now()) if node else None


def read_releases(client: Client, operator: Operator | None, name: str, namespace: str) -> list[Release]:
    """Return the Helm revisions that are neither superseded nor uninstalled, newest first.

    If the operator is installed, the annotations of its policy name the release, and `name` and `namespace` are
    ignored.
    """
    if operator and operator.policy:
        annotations = operator.policy.annotations
        name, namespace = annotations.get(HELM_RELEASE, ""), annotations.get(HELM_NAMESPACE, "")
    return read_revisions(client, name, namespace) if name else []


def read_config_maps(client: Client, namespace: str) -> dict[str, ConfigFiles]:
    return ConfigFiles.by_name(client.list(CONFIG_MAPS, Scope(namespace)))


def read_limits(client: Client, namespace: str) -> Limits:
    with unless_forbidden():
        return Limits.of(client.list(LIMIT_RANGES, Scope(namespace)))
    return Limits()


def read_cluster_id(client: Client) -> str:
    """Return the UID of the namespace kube-system, which identifies the cluster."""
    system = client.get(NAMESPACES, "kube-system")
    return system.uid if system else ""


def require_cluster(client: Client, wanted: str) -> None:
    if (found := read_cluster_id(client)) != wanted:
        raise FleetError(
            f"The cluster at {client.transport.session.host} has the id {found}, not {wanted}; "
            "check the kubeconfig and the context, or correct cluster_id."
        )
