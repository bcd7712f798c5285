"""Reads a release's values from the manifests of tools such as Flux, Argo CD and helmfile.

Each form of manifest has one reader function. To support a new form, add a row to FORMS.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Callable

from ...._common.text import as_text, listed
from ...._kube.helm.tree import lookup
from ...._kube.objects import Json
from ..chart.keys import CHART_NAME
from ..chart.policy import as_values, chart_only_fields
from .declarations import Declaration, Layer, list_in, mapping_in, text_in
from .parameters import Parameter, Place
from .umbrella import own_sections, umbrella_keys

Reader = Callable[[Json, Place], Iterator[Declaration]]
CHART_FIELDS = ("chart.spec.chart", "chartRef.name", "chart", "chartName")
HELMFILE_KEYS = {"releases", "repositories", "environments", "helmDefaults", "helmfiles", "bases", "templates"}
# A text without any of these keys names no file that we would read.
NAMING_FILES = re.compile("[vV]aluesFile|releases")
NOT_A_LOCAL_FILE = re.compile(r"://|::|\*")
GO_TEMPLATE = "{}, a Go template, which we do not render; give the file that `helmfile write-values` writes."


def declarations_in(documents: Sequence[Any]) -> list[Declaration]:
    """Return the releases that a file's documents declare. A HelmChartConfig is merged into its HelmChart."""
    found = [each for index, document in enumerate(documents) for each in _in_document(document, (index,))]
    extensions = {each.name: each for each in found if each.extends}
    extended = {each.name for each in found if not each.extends}
    return [
        _extended(each, extensions[each.name]) if each.name in extensions and not each.extends else each
        for each in found
        if not (each.extends and each.name in extended)
    ]


def _extended(base: Declaration, extension: Declaration) -> Declaration:
    layers, unseen = [*base.layers, *extension.layers], [*base.unseen, *extension.unseen]
    return replace(base, layers=layers, unseen=unseen, place=extension.place)


def _in_document(document: Any, place: Place) -> Iterator[Declaration]:
    if document is not None and (reader := FORMS.get(form_of(document))):
        yield from reader(document, place)


def form_of(document: Json) -> str:
    """Return the document's kind, or the name of its form.

    Some tools' files have no kind, and are known by their keys.
    """
    if document.get("kind") is not None:
        return str(document["kind"])
    if own_sections(document) or CHART_NAME in document:
        return "values"
    if "helmCharts" in document:
        return "Kustomization"
    if isinstance(document.get("releases"), list) or (document and document.keys() <= HELMFILE_KEYS):
        return "helmfile"
    if any(lookup(document, f"helm.{key}") for key in ("chart", "values", "valuesFiles")):
        return "fleet.yaml"
    if not document.keys().isdisjoint({"kind", "apiVersion", "spec"}) and not umbrella_keys(document):
        return "a manifest without a kind"
    return "values"


def _plain(document: Json, place: Place) -> Iterator[Declaration]:
    yield Declaration([Layer(document)], place)


def _list(document: Json, place: Place) -> Iterator[Declaration]:
    for number, item in enumerate(list_in(document, "items")):
        yield from _in_document(item, (*place, "items", number))


def _manifest(document: Json) -> tuple[Declaration, Json]:
    """Return a Declaration with the Kubernetes object's name, chart and version, and also the object's spec."""
    spec = mapping_in(document, "spec")
    chart = next((text for path in CHART_FIELDS if isinstance(text := lookup(spec, path), str)), "")
    version = as_text(lookup(spec, "chart.spec.version") or spec.get("version"))
    return Declaration(name=as_text(lookup(document, "metadata.name")), chart=chart, chart_version=version), spec


def _cluster_policy(document: Json, place: Place) -> Iterator[Declaration]:
    if not as_text(document.get("apiVersion") or "nvidia.com/").startswith("nvidia.com/"):
        return  # Kyverno also has a kind ClusterPolicy
    manifest, spec = _manifest(document)
    foreign = listed(chart_only_fields(spec))
    refusal = foreign and f"a ClusterPolicy has no field {foreign}, which only the chart reads; remove it."
    yield replace(manifest, layers=[Layer(as_values(spec))], place=(*place, "spec"), refusal=refusal, is_policy=True)


def _flux(document: Json, place: Place) -> Iterator[Declaration]:
    manifest, spec = _manifest(document)
    values = mapping_in(spec, "values")
    unseen = [f"the {source.get('kind')} {source.get('name')}" for source in list_in(spec, "valuesFrom")]
    unseen += ["what its postRenderers change"] if spec.get("postRenderers") and values else []
    yield replace(manifest, layers=[Layer(values)], place=(*place, "spec", "values"), unseen=unseen)


def _argo(document: Json, place: Place) -> Iterator[Declaration]:
    manifest, spec = _manifest(document)
    sources: dict[Place, Json] = {("sources", n): source for n, source in enumerate(list_in(spec, "sources"))}
    for inner, source in (sources or {("source",): mapping_in(spec, "source")}).items():
        helm, chart = mapping_in(source, "helm"), as_text(source.get("chart"))
        if not chart and not helm:
            continue
        mapping = mapping_in(helm, "valuesObject")  # if this is set, Argo CD ignores `values`
        files = [*list_in(helm, "valueFiles", str), *(each.get("path") for each in list_in(helm, "fileParameters"))]
        yield Declaration(
            [Layer(mapping or text_in(helm, "values"))],
            (*place, "spec", *inner, "helm", "valuesObject") if mapping or not helm.get("values") else None,
            "" if chart and CHART_NAME not in chart else manifest.name,
            chart,
            as_text(source.get("targetRevision")) if chart else "",
            [_parameter(each, each.get("value"), each.get("forceString")) for each in list_in(helm, "parameters")],
            [f"the file {path}" for path in files],  # these may be in another repository than the manifest
        )


def _argo_set(document: Json, place: Place) -> Iterator[Declaration]:
    manifest, spec = _manifest(document)
    application = {**mapping_in(spec, "template"), "metadata": {"name": manifest.name}}
    for found in _argo(application, (*place, "spec", "template")):
        yield replace(found, unseen=[*found.unseen, "its templatePatch"]) if spec.get("templatePatch") else found


def _parameter(entry: Json, value: Any, is_text: Any) -> Parameter:
    return Parameter(as_text(entry.get("name")), value, bool(is_text))


def _k3s(document: Json, place: Place) -> Iterator[Declaration]:
    manifest, spec = _manifest(document)
    yield replace(
        manifest,
        layers=[Layer(text_in(spec, "valuesContent")), Layer(mapping_in(spec, "values"))],
        place=(*place, "spec", "values") if spec.get("values") else None,  # an older k3s has no such field
        parameters=[Parameter(name, value) for name, value in mapping_in(spec, "set").items()],
        unseen=[f"the Secret {secret.get('name')}" for secret in list_in(spec, "valuesSecrets")],
        extends=document["kind"] == "HelmChartConfig",
    )


def _cluster_api(document: Json, place: Place) -> Iterator[Declaration]:
    manifest, spec = _manifest(document)
    yield replace(manifest, layers=[Layer(text_in(spec, "valuesTemplate"))])


def _kustomization(document: Json, place: Place) -> Iterator[Declaration]:
    for number, chart in enumerate(list_in(document, "helmCharts")):
        yield from _kustomize_chart(chart, (*place, "helmCharts", number))


def _kustomize_chart(chart: Json, place: Place) -> Iterator[Declaration]:
    inline, mode = Layer(mapping_in(chart, "valuesInline")), as_text(chart.get("valuesMerge") or "override")
    base = Layer(file=as_text(chart.get("valuesFile")))
    orders = {
        "override": [base, replace(inline, drops_nulls=True)],
        "merge": [inline, replace(base, drops_nulls=True)],
        "replace": [inline],
    }
    refusal = "" if mode in orders else f"valuesMerge must be one of {listed(orders)}."
    if mode == "merge" and inline.values and not base.file:
        refusal = "with valuesMerge: merge and no valuesFile, the chart's defaults overrule valuesInline; use override."
    more = [Layer(file=path) for path in list_in(chart, "additionalValuesFiles", str)]
    found = Declaration(
        [*(orders.get(mode, []) if inline.values else [base]), *more],
        (*place, "valuesInline"),
        as_text(chart.get("releaseName") or chart.get("name")),
        as_text(chart.get("name")),
        as_text(chart.get("version")),
        refusal=refusal,
    )
    yield _with_local_files(found)


def _helmfile(document: Json, place: Place) -> Iterator[Declaration]:
    for number, release in enumerate(list_in(document, "releases")):
        if release.get("installed") is False:
            continue
        entries = list_in(release, "values", (str, dict))
        inline = [position for position, entry in enumerate(entries) if isinstance(entry, dict)]
        settings = [(each, field == "setString") for field in ("set", "setString") for each in list_in(release, field)]
        unseen = [f"the file {each['file']}" for each, _ in settings if each.get("file")]
        unseen += [f"its {field}" for field in ("secrets", "inherit") if release.get(field)]
        found = Declaration(
            [Layer(entry) if isinstance(entry, dict) else Layer(file=entry) for entry in entries],
            (*place, "releases", number, "values", inline[-1] if inline else len(entries)),
            as_text(release.get("name")),
            as_text(release.get("chart")),
            as_text(release.get("version")),
            [_parameter(each, _helmfile_value(each), is_text) for each, is_text in settings if not each.get("file")],
            unseen,
            _helmfile_template(release),
        )
        yield _with_local_files(found)


def _helmfile_value(setting: Json) -> Any:
    """Return the value as helmfile passes it to Helm: only `values` makes a list, and braces and commas are escaped."""

    def escaped(value: Any) -> Any:
        return re.sub("[{},]", r"\\\g<0>", value) if isinstance(value, str) else value

    if items := list_in(setting, "values", object):
        return "{" + ",".join(as_text(escaped(item)) for item in items) + "}"
    return escaped(setting.get("value"))


def _helmfile_template(release: Json) -> str:
    """Return why only helmfile can compute this release's values, or an empty string if we can."""
    for field in ("values", "valuesTemplate", "set", "setString", "setTemplate"):
        if release.get(field) and (field.endswith("Template") or "{{" in json.dumps(release[field])):
            return GO_TEMPLATE.format(f"{field} of the release {release.get('name')} holds {{{{ }}}}")
    files = [entry for entry in release.get("values") or () if isinstance(entry, str) and entry.endswith(".gotmpl")]
    return GO_TEMPLATE.format(f"the release {release.get('name')} names {files[0]}") if files else ""


def _rancher_fleet(document: Json, place: Place) -> Iterator[Declaration]:
    helm = mapping_in(document, "helm")
    unseen = ["its valuesFrom"] if helm.get("valuesFrom") else []
    targets = [*list_in(document, "targetCustomizations"), *list_in(document, "targets")]
    unseen += [f"the values for the target {target.get('name')}" for target in targets if target.get("helm")]
    found = Declaration(
        [Layer(mapping_in(helm, "values")), *(Layer(file=path) for path in list_in(helm, "valuesFiles", str))],
        (*place, "helm", "values"),
        as_text(helm.get("releaseName")),
        as_text(helm.get("chart")),
        as_text(helm.get("version")),
        unseen=unseen,
    )
    yield _with_local_files(found)


def _with_local_files(found: Declaration) -> Declaration:
    """Return the declaration with URLs and glob patterns moved to `unseen`, as we neither fetch nor expand them."""
    others = [f"the file {path}" for path in found.files if NOT_A_LOCAL_FILE.search(path)]
    layers = [layer for layer in found.layers if not NOT_A_LOCAL_FILE.search(layer.file)]
    return replace(found, layers=layers, unseen=[*found.unseen, *others])


FORMS: dict[str, Reader] = {
    "values": _plain,
    "List": _list,
    "ClusterPolicy": _cluster_policy,
    "HelmRelease": _flux,
    "Application": _argo,
    "ApplicationSet": _argo_set,
    "HelmChart": _k3s,
    "HelmChartConfig": _k3s,
    "HelmChartProxy": _cluster_api,
    "Kustomization": _kustomization,
    "Component": _kustomization,
    "HelmChartInflationGenerator": _kustomize_chart,
    "helmfile": _helmfile,
    "fleet.yaml": _rancher_fleet,
}
