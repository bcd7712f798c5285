"""Helpers for Helm values as nested mappings, addressed by dotted paths."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from ..._common.splicing import is_same
from ..objects import Json

Path = tuple[str, ...]
T = TypeVar("T")


class PathTable(Generic[T]):
    """A lookup table by dotted path. A row also covers every path below its own, unless a longer path has a row."""

    def __init__(self, rows: Mapping[str, T]) -> None:
        self._rows = {tuple(path.split(".")): row for path, row in rows.items()}

    def get(self, path: Path) -> T | None:
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((self._rows[prefix] for prefix in prefixes if prefix in self._rows), None)


def lookup(values: Any, path: str) -> Any:
    """Return the value at a dotted path, or None if it is missing."""
    return at(values, tuple(path.split(".")))


def at(values: Any, path: Path) -> Any:
    """Return the value at a path that is given as a tuple of keys, or None if it is missing."""
    for key in path:
        values = values.get(key) if isinstance(values, dict) else None
    return values


def nested(path: str, value: Any) -> Json:
    """Return nested mappings that hold only this value, at the dotted path."""
    return nested_at(tuple(path.split(".")), value)


def nested_at(path: Path, value: Any) -> Json:
    return {path[0]: nested_at(path[1:], value) if path[1:] else value}


def without(values: Json, *paths: str) -> Json:
    """Return the values without these dotted paths, and without any mapping that their removal leaves empty."""
    kept = {}
    for key, value in values.items():
        inner = [path.partition(".")[2] for path in paths if path.startswith(f"{key}.")]
        if inner and isinstance(value, dict) and value:
            kept.update({key: rest} if (rest := without(value, *inner)) else {})
        elif key not in paths:
            kept[key] = value
    return kept


def pruned(values: Json) -> Json:
    """Return the values without nulls and empty values, which an API object does not keep."""
    inner = {key: pruned(value) if isinstance(value, dict) else value for key, value in values.items()}
    return {key: value for key, value in inner.items() if value not in (None, "", [], {})}


def merge(*layers: Json) -> Json:
    """Merge the layers as Helm merges values files: mappings are merged, and any other value, even null, replaces."""
    merged: Json = {}
    for layer in layers:
        for key, value in layer.items():
            both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


def differences(before: Json, after: Json) -> tuple[Json, Json]:
    """Return `before` and `after`, each reduced to the keys that the other lacks or gives another value."""
    old: Json = {}
    new: Json = {}
    for key in {**before, **after}:
        if isinstance(before.get(key), dict) and isinstance(after.get(key), dict):
            inner_old, inner_new = differences(before[key], after[key])
            old.update({key: inner_old} if inner_old else {})
            new.update({key: inner_new} if inner_new else {})
        elif key not in before or key not in after or not is_same(before[key], after[key]):
            old.update({key: before[key]} if key in before else {})
            new.update({key: after[key]} if key in after else {})
    return old, new


def merge_patch(before: Json, after: Json) -> Json:
    """Return the JSON merge patch that turns `before` into `after`, with null for each removed key."""
    old, new = differences(before, after)
    return merge(*(nested_at(path, None) for path in leaves(old) if at(after, path) is None), new)


def untemplated(values: Json) -> Json:
    """Return the values without those that are templates for another tool to fill in, which cannot be checked."""
    return {
        key: untemplated(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not is_template(value)
    }


def is_template(value: Any) -> bool:
    return isinstance(value, str) and "\n" not in value and ("${" in value or "{{" in value)


def leaves(values: Json, prefix: Path = ()) -> Iterator[Path]:
    """Yield the path of every value that is not a mapping with keys."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*prefix, str(key)))
        else:
            yield (*prefix, str(key))


def differing_leaves(before: Json, after: Json) -> set[Path]:
    return {path for side in differences(before, after) for path in leaves(side)}


def changed_paths(before: Json, after: Json) -> list[str]:
    return sorted({".".join(path) for path in differing_leaves(before, after)})
