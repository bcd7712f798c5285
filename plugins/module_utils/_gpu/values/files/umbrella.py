"""Tells the operator's values apart from those of another chart, such as an umbrella chart that depends on it."""

from __future__ import annotations

from typing import Any

from ...._common.text import near_matches
from ...._kube.objects import Json
from ..chart.keys import CHART_NAME, KEYS_BY_SECTION, NFD, keys_in

# Any chart may have these keys, so they do not show which chart a mapping of values is for.
COMMON = {"global", "nameOverride", "fullnameOverride", "extraObjects", "operator", NFD}


def own_sections(values: Any) -> list[str]:
    """Return the top-level keys that are sections of the operator's chart, apart from those that any chart may have."""
    return [key for key in values if key in KEYS_BY_SECTION.keys() - COMMON] if isinstance(values, dict) else []


def umbrella_keys(values: Json) -> list[str]:
    """Return the top-level keys under which an umbrella chart seems to hold the operator's values."""
    if CHART_NAME in values:
        return [CHART_NAME]
    if not values.keys().isdisjoint({"operator", NFD}):
        return []
    return [
        key for key, inner in values.items() if _looks_like_ours(inner) and not near_matches(key, KEYS_BY_SECTION, 0.87)
    ]


def _looks_like_ours(values: Any) -> bool:
    """Return whether the values seem to be the operator's.

    Another chart may have a `driver` too, but with other keys.
    """

    def is_ours(section: str) -> bool:
        own = values[section]
        return not own or (isinstance(own, dict) and not keys_in(section).isdisjoint(own))

    return any(map(is_ours, own_sections(values)))
