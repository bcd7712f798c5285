"""RBAC permissions. The same values produce a role's rules and the access reviews that test an identity."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ..objects import Json, parse_document
from .client import CONCURRENCY, Client
from .resources import Resource, T

ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews", parse_document)


@dataclass(frozen=True, order=True)
class Permission:
    namespace: str  # empty for the whole cluster
    group: str
    resource: str  # such as pods, or pods/exec
    verb: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


def allowing(
    verbs: str, resource: Resource[T], namespace: str = "", subresource: str = "", name: str = ""
) -> frozenset[Permission]:
    """Return a permission on the resource for each of the space-separated verbs."""
    group, path = resource.api_version.rpartition("/")[0], "/".join(filter(None, (resource.plural, subresource)))
    return frozenset(Permission(namespace, group, path, verb, name) for verb in verbs.split())


def as_rules(permissions: Iterable[Permission]) -> list[Json]:
    """Return the permissions as the `rules` of a Role or ClusterRole."""
    verbs = defaultdict(list)
    for each in sorted(permissions):
        verbs[each.group, each.resource, each.name].append(each.verb)
    return [
        {"apiGroups": [group], "resources": [resource], **({"resourceNames": [name]} if name else {}), "verbs": own}
        for (group, resource, name), own in verbs.items()
    ]


def missing_permissions(client: Client, permissions: Iterable[Permission]) -> list[Permission]:
    """Return those of the permissions that the client's identity does not have.

    A SelfSubjectAccessReview covers every authorizer, including a cloud provider's, and stores nothing.
    """

    def is_allowed(permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        attributes = {**vars(permission), "resource": resource, "subresource": subresource}
        review = client.create(ACCESS_REVIEWS, {"metadata": {}, "spec": {"resourceAttributes": attributes}})
        return bool(review and review.body["status"]["allowed"])

    wanted = sorted(permissions)
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return [permission for permission, allowed in zip(wanted, pool.map(is_allowed, wanted)) if not allowed]
