"""The API resources that we use. Their paths are fixed, so no API discovery is needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Generic, TypeVar
from urllib.parse import quote

from .. import objects, pods

T = TypeVar("T", bound=objects.Object)


@dataclass(frozen=True)
class Resource(Generic[T]):
    api_version: str
    plural: str
    parse: Callable[[objects.Json], T]

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{quote(namespace)}" if namespace else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}" + (f"/{quote(name)}" if name else "")

    def action(self, verb: str, namespace: str = "", name: str = "") -> str:
        """Return the description of a request for error messages, such as "list pods in default"."""
        return f"{verb} {self.plural}" + (f" {name}" if name else "") + (f" in {namespace}" if namespace else "")


NODES = Resource("v1", "nodes", objects.parse_node)
PODS = Resource("v1", "pods", pods.parse_pod)
NAMESPACES = Resource("v1", "namespaces", objects.parse_object)
CONFIG_MAPS = Resource("v1", "configmaps", objects.parse_document)
EVENTS = Resource("v1", "events", objects.parse_event)
SECRETS = Resource("v1", "secrets", objects.parse_document)
DAEMONSETS = Resource("apps/v1", "daemonsets", objects.parse_daemonset)
REVISIONS = Resource("apps/v1", "controllerrevisions", objects.parse_revision)
LEASES = Resource("coordination.k8s.io/v1", "leases", objects.parse_document)
