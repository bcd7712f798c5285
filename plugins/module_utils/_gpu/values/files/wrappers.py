"""Finds the operator's values in a file: which of the file's releases is meant, and where in that release's values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Callable

from ...._common.errors import InputError
from ...._common.sizes import require_bounded, require_small
from ...._common.text import listed
from ...._kube.objects import Json
from ..chart.keys import CHART_NAME
from .declarations import Declaration, Layer, mapping_in
from .forms import FORMS, declarations_in, form_of
from .parameters import Place
from .umbrella import own_sections, umbrella_keys

MOST_FILES = 100


@dataclass(frozen=True)
class Found:
    """The operator's values as found in one file, and where in the file they are."""

    values: Json
    place: Place | None  # starts with the document's index; None if a change cannot be written to the file
    chart_version: str = ""
    unseen: Sequence[str] = ()  # other sources of values, which the manifest only names
    is_policy: bool = False  # the file holds a ClusterPolicy, whose spec was converted to the chart's keys


def find_values(
    documents: Sequence[Any],
    key: str | None,
    read: Callable[[str], str],
    earlier: Json | None = None,
    may_be_absent: bool = False,
) -> Found:
    """Return the operator's values in a file's documents.

    `key` is a manifest's name or an umbrella chart's key, for a file in which several could be meant. `read` returns
    the text of a file that the manifest names, and `earlier` holds the values of the files before this one.
    """
    chosen = chosen_release(documents, key)
    texts = {name: read(name) for name in chosen.files}
    require_small(sum(len(texts[name]) for name in chosen.files))
    values = chosen.values(texts, earlier or {})
    require_bounded(values)
    if chosen.unseen and not values:
        raise InputError(f"holds no values itself; give {listed(chosen.unseen)}, which it names.")
    if key and key not in (chosen.name, *values) and not own_sections(values):
        if not may_be_absent:
            raise InputError(f"has neither a key nor a manifest {key}, which values_key names.")
        values = {**values, key: None}
    return _inside_umbrella(Found(values, chosen.place, chosen.chart_version, chosen.unseen, chosen.is_policy), key)


def chosen_release(documents: Sequence[Any], key: str | None) -> Declaration:
    """Return the release that `key` names, or else the one for the operator's chart, or else one that might be.

    Raises InputError unless there is exactly one such release.
    """
    present = [document for document in documents if document is not None]
    if not all(isinstance(document, dict) for document in present):
        raise InputError("must be a YAML mapping.")
    found = declarations_in(documents) if present else [Declaration([Layer()], (0,))]
    candidates = (
        [each for each in found if each.name == key]
        or [each for each in found if CHART_NAME in (each.chart or each.name)]
        or [each for each in found if not each.chart or _holds_our_values(each)]
    )
    if not candidates and found:
        charts = listed(each.chart for each in found)
        raise InputError(
            f"holds no values for the GPU Operator's chart, only for {charts}; "
            "if one of these depends on it, name its release in values_key."
        )
    if not candidates:
        kinds = sorted(set(map(form_of, present)))
        meant = [form for form in FORMS for kind in kinds if kind != form and kind.lower().strip(" .") == form.lower()]
        remedy = f"Did you mean the kind {meant[0]}?" if meant else "Give the file that declares its release or values."
        raise InputError(f"holds no values for the GPU Operator's chart, only {listed(kinds)}. {remedy}")
    if len(candidates) > 1:
        names = listed(each.name or f"document {int((each.place or (0,))[0]) + 1}" for each in candidates)
        raise InputError(f"holds several sets of values ({names}); name a manifest in values_key, or split the file.")
    if candidates[0].refusal:
        raise InputError(candidates[0].refusal)
    if len(candidates[0].files) > MOST_FILES:
        raise InputError(f"names more files than the limit of {MOST_FILES}.")
    return candidates[0]


def _holds_our_values(release: Declaration) -> bool:
    inline = release.values({}, {})
    return bool(own_sections(inline) or umbrella_keys(inline))


def _inside_umbrella(found: Found, key: str | None) -> Found:
    keys, own = umbrella_keys(found.values), own_sections(found.values)
    if key not in found.values:
        if own and CHART_NAME in keys:
            raise InputError(
                f"has values both under {CHART_NAME} and beside it ({listed(own)}); "
                f"set values_key to {CHART_NAME} for an umbrella chart, or remove that key."
            )
        if own or not keys:
            return found
        if len(keys) > 1:
            raise InputError(f"the operator's values may be under {' or '.join(keys)}; say which in values_key.")
    key = key if key in found.values else keys[0]
    # `enabled` is the umbrella chart's switch for the dependency, and not a value of the operator.
    values = {name: value for name, value in mapping_in(found.values, key).items() if name != "enabled"}
    return replace(found, values=values, place=found.place and (*found.place, key), chart_version="")
