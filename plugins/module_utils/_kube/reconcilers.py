"""The labels and annotations by which a tool that would put a change of ours back knows its objects."""

from __future__ import annotations

from .objects import Object

MARKS = {
    "helm.toolkit.fluxcd.io/name": "Flux",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
}


def reconciler_of(item: Object) -> str | None:
    return next((tool for mark, tool in MARKS.items() if mark in item.labels or mark in item.annotations), None)
