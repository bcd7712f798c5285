"""One copy of what thousands of objects have alike, such as label keys and a DaemonSet's tolerations.

Whatever comes from here is shared, and must not be changed.
"""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")
MOST = 2048  # so that a long watch does not grow

_known: dict[object, Any] = {}


def _first(key: object, value: T) -> T:
    if len(_known) >= MOST:
        _known.clear()
    known: T = _known.setdefault(key, value)
    return known


def interned(value: T) -> T:
    """For what is hashable. sys.intern takes only texts, and on Python 3.12 never frees one."""
    return _first(value, value)


def interned_json(value: T) -> T:
    return _first((repr(value),), value)


def interned_texts(mapping: dict[str, str]) -> dict[str, str]:
    """For a mapping that is like no other as a whole."""
    first = _known.setdefault
    return {first(key, key): first(text, text) for key, text in mapping.items()}
