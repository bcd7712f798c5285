"""The logic of the module gpu_fleet_access: manages a ServiceAccount and its RBAC objects for one access tier."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_outline
from .._common.errors import InputError
from .._common.outcome import Change, Finding, Severity
from .._common.stored import NAMESPACE, PREFIX
from .._gpu.operator import HELM_NAMESPACE
from .._kube.api.client import Client, Scope
from .._kube.api.permissions import as_rules
from .._kube.api.resources import NAMESPACES, Resource
from .._kube.names import DNS_LABEL
from .._kube.objects import Document, Json, parse_document
from .._rollout.permissions import Permissions
from .._rollout.visiting.launched import POD_SECURITY, namespace_manifest
from . import access_tiers
from .taints import daemonset_tolerations

RBAC = "rbac.authorization.k8s.io"
ACCOUNT = PREFIX + "account"  # a label on every object that belongs to an account
MANAGED_FIELDS = ("rules", "roleRef", "subjects")
KINDS = {
    "ServiceAccount": Resource("v1", "serviceaccounts", parse_document),
    **{
        kind: Resource(f"{RBAC}/v1", f"{kind.lower()}s", parse_document)
        for kind in ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
    },
}


@dataclass(frozen=True)
class Place:
    """The kind and namespace of one of the account's objects. All of them have the same name."""

    kind: str
    namespace: str = ""


def run(context: Context, params: Mapping[str, Any]) -> None:
    name = params["access_name"] or f"{NAMESPACE}-{params['access_tier']}"
    if not re.fullmatch(DNS_LABEL, name) or len(name) > 63:
        raise InputError(f"access_name: {name!r} is not a name; use at most 63 lower-case letters, digits and '-'.")
    client, is_wanted = context.client, params["access_state"] == "present"
    wanted = dict(_manifests(name, _permissions(context, params))) if is_wanted else {}
    live = _read_objects(client, name)
    for place in (place for place in wanted if place not in live):
        if client.get(KINDS[place.kind], name, place.namespace):
            raise InputError(f"access_name: the {_subject(place, name)} is someone else's; choose another name.")
    context.outcome.returns["service_account"] = {"name": name, "namespace": NAMESPACE}
    for namespace in sorted({place.namespace for place in wanted} & {NAMESPACE, *POD_SECURITY}):
        if not context.check_mode and client.get(NAMESPACES, namespace) is None:
            client.create(NAMESPACES, namespace_manifest(namespace))
    for place in {**wanted, **live}:
        _converge(context, place, name, live.get(place), wanted.get(place))


def _read_objects(client: Client, name: str) -> dict[Place, Document]:
    """Return the objects that an earlier run made for the account."""
    ours = Scope(labels=f"{ACCOUNT}={name}", fields=f"metadata.name={name}")
    return {Place(kind, each.namespace): each for kind in KINDS for each in client.list(KINDS[kind], ours)}


def _converge(context: Context, place: Place, name: str, found: Document | None, body: Json | None) -> None:
    """Create, update or delete one object, so that it has this body. A body of None deletes the object."""
    before = {key: found.body[key] for key in MANAGED_FIELDS if key in found.body} if found else None
    if before == body:
        return
    if not context.check_mode:
        _write(context.client, place, name, found, body)
    context.outcome.changed = True
    sides = ({} if side is None else {"kind": place.kind, **side} for side in (before, body))
    context.outcome.diff.append(Change(_subject(place, name), *sides))


def _permissions(context: Context, params: Mapping[str, Any]) -> Permissions:
    fleet, tier = read_outline(context), params["access_tier"]
    granted = access_tiers.of_tier(
        tier, fleet.operator_namespace, daemonset_tolerations.choose(fleet, params["daemonsets"])
    )
    if params["taint_at_admission"] and tier != "read":
        granted |= access_tiers.to_taint_at_admission()
    if fleet.operator is None or fleet.operator.policy is None:
        message = "There is no GPU Operator, so nothing is granted in its namespace."
        remedy = "Run this again after installing the operator."
        context.outcome.note(Finding("access-without-operator", Severity.INFO, "operator", message, remedy))
    elif params["access_release"] and (namespace := fleet.operator.policy.annotations.get(HELM_NAMESPACE)):
        granted |= access_tiers.to_read_release(namespace)
    return granted


def _manifests(name: str, permissions: Permissions) -> Iterator[tuple[Place, Json]]:
    yield Place("ServiceAccount", NAMESPACE), {}
    account = {"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}
    for namespace in sorted({permission.namespace for permission in permissions}):
        kind = "Role" if namespace else "ClusterRole"
        yield Place(kind, namespace), {"rules": as_rules(each for each in permissions if each.namespace == namespace)}
        role = {"apiGroup": RBAC, "kind": kind, "name": name}
        yield Place(f"{kind}Binding", namespace), {"roleRef": role, "subjects": [account]}


def _write(client: Client, place: Place, name: str, found: Document | None, body: Json | None) -> None:
    resource = KINDS[place.kind]
    if found is None:
        client.create(
            resource, {"metadata": {"name": name, "labels": {ACCOUNT: name}}, **(body or {})}, place.namespace
        )
    elif body is None:
        client.delete(resource, found)
    else:
        client.update(resource, found, lambda _: body)


def _subject(place: Place, name: str) -> str:
    return f"{place.kind} {place.namespace}/{name}" if place.namespace else f"{place.kind} {name}"
