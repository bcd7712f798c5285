"""A common model of what a manifest says about one Helm release, whichever tool the manifest is for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...._common.documents import load_mapping
from ...._common.errors import InputError, located
from ...._kube.helm.tree import merge
from ...._kube.objects import Json
from .parameters import Parameter, Place, with_parameters


@dataclass(frozen=True)
class Layer:
    """One source of values: either values that the manifest holds, or a file that the manifest names."""

    values: Json = field(default_factory=dict)
    file: str = ""  # relative to the manifest's folder
    drops_nulls: bool = False  # Kustomize drops nulls as it merges, so that the chart's default applies


@dataclass(frozen=True)
class Declaration:
    """One Helm release, or one ClusterPolicy, as a manifest declares it."""

    layers: Sequence[Layer] = ()  # later layers override earlier ones
    place: Place | None = None  # where in the file a change can be written; None if there is no such mapping
    name: str = ""  # the name of the manifest or of the release
    chart: str = ""
    chart_version: str = ""
    parameters: Sequence[Parameter] = ()
    unseen: Sequence[str] = ()  # descriptions of other sources of values, which we cannot read
    refusal: str = ""  # why the values cannot be known; other releases in the file can still be read
    extends: bool = False  # this adds to the declaration of the same name, as a HelmChartConfig does
    is_policy: bool = False

    @property
    def files(self) -> list[str]:
        return [layer.file for layer in self.layers if layer.file]

    def values(self, texts: Mapping[str, str], earlier: Json) -> Json:
        """Return the values after merging the layers and setting the parameters.

        `texts` holds the content of the named files. A file that is missing from it counts as empty.
        """
        merged: Json = {}
        for layer in self.layers:
            with located(f"the file {layer.file}"):
                merged = merge(merged, load_mapping(texts.get(layer.file, "")) if layer.file else layer.values)
            merged = _without_nulls(merged) if layer.drops_nulls else merged
        return with_parameters(merged, self.parameters, earlier)


def _without_nulls(values: Json) -> Json:
    present = {key: value for key, value in values.items() if value is not None}
    return {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in present.items()}


def mapping_in(owner: Json, name: str) -> Json:
    if not isinstance(owner.get(name), (dict, type(None))):
        raise InputError(f"{name} must be a mapping.")
    return owner.get(name) or {}


def list_in(owner: Json, name: str, kinds: type | tuple[type, ...] = dict) -> list[Any]:
    entries = owner.get(name) or []
    if not isinstance(entries, list) or not all(isinstance(entry, kinds) for entry in entries):
        what = "mappings" if kinds is dict else "paths" if kinds is str else "paths or mappings"
        raise InputError(f"{name} must be a list of {what}.")
    return entries


def text_in(owner: Json, name: str) -> Json:
    """Return the values in a field that holds YAML as text, or as a mapping."""
    if not isinstance(owner.get(name) or "", str):
        return mapping_in(owner, name)
    text = owner.get(name) or ""
    hint = ", whose {{ templates }} must be in quotes to be read" if "{{" in text else ""
    with located(f"the text in {name}{hint}"):
        return load_mapping(text)
