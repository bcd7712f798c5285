"""Builds a pool's NVIDIADriver from the default one and the pool's fields, and compares it with the live object."""

from __future__ import annotations

from dataclasses import dataclass

from ..._common.stored import MANAGED
from ..._config.pool_options import PRECOMPILED_SUFFIX, PoolDriver
from ..._gpu.drivers.objects import ANNOTATION, LABEL, Declaration, declaration_of, spec_of
from ..._kube.helm.tree import at, leaves, lookup, merge, merge_patch, nested_at, pruned, without
from ..._kube.objects import Document, Json, parse_document
from ..._kube.quantities import parse_quantity

MANUAL = {"autoUpgrade": False}  # an object without an upgrade policy is upgraded by NVIDIA's controller


@dataclass(frozen=True)
class ObjectWrite:
    """The state that one of our objects should have. A `spec` of None deletes the object."""

    name: str
    live: Document | None
    spec: Json | None
    declaration: Declaration

    @property
    def sides(self) -> tuple[Json, Json]:
        """Return the object before and after the write, for a diff."""
        before = _shown(spec_of(self.live), declaration_of(self.live)) if self.live else {}
        return before, {} if self.spec is None else _shown(self.spec, self.declaration)

    @property
    def is_needed(self) -> bool:
        before, after = self.sides
        return before != after or (self.live is not None and declaration_of(self.live) != self.declaration)

    @property
    def changes_pods(self) -> bool:
        before, after = (without(side, "upgradePolicy", "(retired)") for side in self.sides)
        return self.spec is not None and before != after

    @property
    def changes_members(self) -> bool:
        """Return whether the write makes the object the one that a pool's nodes move to, or away from."""
        was_current = self.live is not None and declaration_of(self.live).fields is not None
        return was_current != (self.declaration.fields is not None)

    def as_body(self) -> Json:
        metadata = {
            "name": self.name,
            "labels": {MANAGED: "true"},
            "annotations": {ANNOTATION: self.declaration.as_text()},
        }
        return {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": metadata, "spec": self.spec}

    def as_patch(self, live: Document) -> Json:
        spec = merge_patch(comparable(spec_of(live)), comparable(self.spec or {}))
        return {"metadata": {"annotations": {ANNOTATION: self.declaration.as_text()}}, "spec": spec}

    def as_document(self) -> Document:
        return parse_document(self.as_body())


def comparable(spec: Json) -> Json:
    """Return the spec without empty fields, and without the defaults that the API server adds to an upgrade policy."""
    return pruned({**spec, "upgradePolicy": {"autoUpgrade": lookup(spec, "upgradePolicy.autoUpgrade")}})


def _shown(spec: Json, declaration: Declaration) -> Json:
    return {**comparable(spec), **({} if declaration.fields else {"(retired)": True})}


def name_for(declaration: Declaration, fallback: Document) -> str:
    """Return the object's name. `usePrecompiled` cannot be changed, so each of its values has an object."""
    is_precompiled = {**spec_of(fallback), **(declaration.fields or {})}.get("usePrecompiled")
    return PoolDriver(pool=declaration.pool).object_stem + (PRECOMPILED_SUFFIX if is_precompiled else "")


def spec_for(name: str, declaration: Declaration, fallback: Document) -> Json:
    """Return the default object's spec with the pool's fields over it. The pool's tolerations are added to its own."""
    followed = without(spec_of(fallback), "nodeSelector", "nodeAffinity", "upgradePolicy")
    spec = merge(followed, declaration.fields or {})
    cures = declaration.cures or {}
    higher = (path for path in leaves(cures) if parse_quantity(at(cures, path)) > parse_quantity(at(spec, path) or 0))
    spec = with_tolerations_of(fallback, merge(spec, *(nested_at(path, at(cures, path)) for path in higher)))
    return as_ours(name, spec)


def as_ours(name: str, spec: Json) -> Json:
    """Return the spec with the fields that make an object select only our label, and leave its upgrades to us."""
    return pruned({**spec, "default": False, "nodeSelector": {LABEL: name}, "upgradePolicy": MANUAL})


def with_tolerations_of(fallback: Document, spec: Json) -> Json:
    """Return the spec with the default object's tolerations, which cover the declared taints, before its own."""
    followed, own = spec_of(fallback).get("tolerations") or [], spec.get("tolerations") or []
    if all(toleration in own for toleration in followed):
        return spec
    return {**spec, "tolerations": [*followed, *(toleration for toleration in own if toleration not in followed)]}


def kept_cures(cures: Json | None, fields: Json) -> Json | None:
    """Return the cures of the fields that the pool does not declare itself."""
    kept = (nested_at(path, at(cures, path)) for path in leaves(cures or {}) if at(fields, path) is None)
    return merge(*kept) or None
