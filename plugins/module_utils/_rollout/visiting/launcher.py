"""Creates a test or reboot pod, with the namespace and the ResourceClaim that it needs."""

from __future__ import annotations

import time

from ..._common.errors import FleetError
from ..._kube.api.client import Client, Scope
from ..._kube.api.errors import ApiError
from ..._kube.api.resources import NAMESPACES, PODS
from ..._kube.dra import CLAIM_VERSIONS
from ..._kube.objects import Json
from ..._kube.pods import Pod
from .launched import Launch, namespace_manifest

ACCOUNT_WITHIN = 30  # seconds in which a new namespace gets its default ServiceAccount


def launch_pod(client: Client, launch: Launch, run: str, dra_version: str | None) -> Pod:
    if client.get(NAMESPACES, launch.namespace) is None:
        client.create(NAMESPACES, namespace_manifest(launch.namespace))
    pod = _create(client, launch.manifest(launch.name(run, client.now()), run), launch.namespace)
    if launch.device_classes:
        claims = next((each for each in CLAIM_VERSIONS if each.api_version == dra_version), CLAIM_VERSIONS[0])
        client.create(claims, _claim(pod, launch, claims.api_version), launch.namespace)
    return pod


def _create(client: Client, manifest: Json, namespace: str) -> Pod:
    name, deadline = manifest["metadata"]["name"], time.monotonic() + ACCOUNT_WITHIN
    while True:
        try:
            created = client.create(PODS, manifest, namespace)
            break
        except ApiError as error:
            if "looking up service account" not in error.detail or time.monotonic() > deadline:
                raise
            time.sleep(0.5)
    for pod in [created] if created else client.list(PODS, Scope(namespace, fields=f"metadata.name={name}")):
        return pod
    raise FleetError(f"The pod {namespace}/{name} was deleted as soon as it was created; find out by what.")


def _claim(pod: Pod, launch: Launch, api_version: str) -> Json:
    """Return a claim for all the node's devices. The pod owns it, so that it goes when the pod does."""
    requests = []
    for number, device_class in enumerate(launch.device_classes):
        wanted = {"deviceClassName": device_class, "allocationMode": "All"}
        requests.append({"name": f"all-{number}", **(wanted if api_version.endswith("beta1") else {"exactly": wanted})})
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    return {"metadata": {"name": pod.name, "ownerReferences": [owner]}, "spec": {"devices": {"requests": requests}}}
