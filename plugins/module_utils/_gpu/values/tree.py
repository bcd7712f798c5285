"""Values as nested mappings, addressed by dotted paths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._kube.objects import Json

Path = tuple[str, ...]


def lookup(values: Any, path: str) -> Any:
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def nested(path: str, value: Any) -> Json:
    key, _, rest = path.partition(".")
    return {key: nested(rest, value) if rest else value}


def merge(*layers: Json) -> Json:
    """As Helm merges values files: mappings merge, and anything else replaces, null and lists included."""
    merged: Json = {}
    for layer in layers:
        for key, value in layer.items():
            both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


def differences(before: Json, after: Json) -> tuple[Json, Json]:
    """Each side, cut down to what the other side lacks or has otherwise."""
    old: Json = {}
    new: Json = {}
    for key in {**before, **after}:
        if isinstance(before.get(key), dict) and isinstance(after.get(key), dict):
            inner_old, inner_new = differences(before[key], after[key])
            old.update({key: inner_old} if inner_old else {})
            new.update({key: inner_new} if inner_new else {})
        elif key not in before or key not in after or before[key] != after[key]:
            old.update({key: before[key]} if key in before else {})
            new.update({key: after[key]} if key in after else {})
    return old, new


def leaves(values: Json, prefix: Path = ()) -> Iterator[Path]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*prefix, str(key)))
        else:
            yield (*prefix, str(key))


def changed_paths(before: Json, after: Json) -> list[str]:
    return sorted({".".join(path) for side in differences(before, after) for path in leaves(side)})
