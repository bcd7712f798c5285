"""Recognises objects and Helm releases that a tool such as Flux or Argo CD manages, and so would change back."""

from __future__ import annotations

from .api.client import Client, Scope
from .api.errors import unless_forbidden
from .api.resources import Resource
from .helm.releases import Release
from .objects import Object, parse_document

HELM_CHARTS = Resource("helm.cattle.io/v1", "helmcharts", parse_document)
K3S = "the Helm controller of k3s or RKE2"
MARKS = {
    "helm.toolkit.fluxcd.io/name": "Flux",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "objectset.rio.cattle.io/id": "Rancher Fleet or k3s",
    "helmcharts.helm.cattle.io/configHash": K3S,
}


def reconciler_of(item: Object) -> str | None:
    """Return the name of the tool whose label or annotation the object carries, or None."""
    return next((tool for mark, tool in MARKS.items() if mark in item.labels or mark in item.annotations), None)


def has_helm_chart(client: Client, release: Release) -> bool:
    """Return whether a k3s HelmChart object manages this release. An older k3s does not mark the release itself."""
    with unless_forbidden():
        charts = client.list(HELM_CHARTS, Scope(fields=f"metadata.name={release.name}"))
        return release.namespace in (
            chart.body.get("spec", {}).get("targetNamespace") or chart.namespace for chart in charts
        )
    return False
