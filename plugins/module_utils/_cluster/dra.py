"""Reading ResourceSlices and ResourceClaims, in whichever version the cluster serves them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .._gpu.fleet import Fleet
from .._gpu.supply.dra import DRIVER, gpus_held, has_admin_access
from .._gpu.supply.resources import DRA
from .._kube.api.client import Client, Scope
from .._kube.api.errors import unless_forbidden
from .._kube.api.resources import Resource, T
from .._kube.dra import CLAIM_VERSIONS, SLICE_VERSIONS, ResourceClaim
from .._kube.objects import ResourceSlice
from .._kube.pods import Pod

GPU_SLICES = Scope(fields=f"spec.driver={DRIVER}")
MOST_GETS = 16  # more claims than this are read by one list of all


def with_slices(client: Client, fleet: Fleet) -> Fleet:
    """Return the fleet with its nodes completed.

    The slices take one list, unless a DRA driver is installed on a cluster that does not serve `v1`.
    """
    has_driver = bool(fleet.operator and fleet.operator.uses_dra) or any(kind == DRA for kind, _ in fleet.plugins)
    by_node: dict[str, list[ResourceSlice]] = defaultdict(list)
    fleet = replace(fleet, may_list_slices=False)
    with unless_forbidden():
        resource, found = _list_any(client, SLICE_VERSIONS if has_driver else SLICE_VERSIONS[:1], GPU_SLICES)
        fleet = replace(fleet, may_list_slices=True, slices=resource if found or has_driver else None)
        for each in found:
            by_node[each.node].append(each)
    return replace(fleet, nodes={name: fleet.completed(node, by_node[name]) for name, node in fleet.nodes.items()})


def _list_any(client: Client, versions: Sequence[Resource[T]], scope: Scope) -> tuple[Resource[T] | None, Sequence[T]]:
    """Return the first of these versions that the cluster serves, with its objects."""
    for resource in versions:
        found, is_served = client.list_with_version(resource, scope)
        if is_served:
            return resource, found
    return None, ()


def read_slices_of(client: Client, resource: Resource[ResourceSlice], node: str) -> Sequence[ResourceSlice] | None:
    with unless_forbidden():
        return client.list(resource, replace(GPU_SLICES, fields=f"{GPU_SLICES.fields},spec.nodeName={node}"))
    return None


class ClaimReader:
    """Finds out which claims are for GPUs. An allocation cannot change under a pod, so each is read once."""

    def __init__(self, client: Client) -> None:
        self._client, self._versions = client, CLAIM_VERSIONS
        self._held: dict[tuple[str, str], frozenset[str] | None] = {}  # by the pod's UID and the claim's key
        self._with_admin_access: set[tuple[str, str]] = set()  # likewise

    def gpu_claims(self, pods: Iterable[Pod]) -> dict[str, frozenset[str]]:
        """Return the devices of each claim that is for a GPU, by its key. Many unread claims are listed together."""
        uses = [(pod.uid, key) for pod in pods for key in pod.claims]
        unread = [use for use in uses if use not in self._held]
        keys = {key for _, key in unread}
        listed = self._list() if len(keys) > MOST_GETS else None
        claims = {key: self._get(key) for key in keys} if listed is None else listed
        self._held.update({use: gpus_held(claims.get(use[1])) for use in unread})
        self._with_admin_access.update(use for use in unread if has_admin_access(claims.get(use[1])))
        return {use[1]: held for use in uses if (held := self._held[use]) is not None}

    def admin_claims(self, pods: Iterable[Pod]) -> frozenset[str]:
        """Return the keys of these pods' claims for admin access to a GPU, among those that `gpu_claims` has read."""
        return frozenset(key for pod in pods for key in pod.claims if (pod.uid, key) in self._with_admin_access)

    def _list(self) -> Mapping[str, ResourceClaim | None] | None:
        """Return None after a 403: an account that an earlier release made may only get claims."""
        with unless_forbidden():
            return {claim.key: claim for claim in _list_any(self._client, self._versions, Scope())[1]}
        return None

    def _get(self, key: str) -> ResourceClaim | None:
        namespace, name = key.split("/")
        with unless_forbidden():
            for resource in self._versions:
                if claim := self._client.get(resource, name, namespace):
                    self._versions = [resource]
                    return claim
        return None
