"""Saves memory by keeping one copy of data that thousands of objects share, such as label keys and tolerations.

Every value that these functions return is shared, and must not be changed.
"""

from __future__ import annotations

import marshal
from typing import Any, TypeVar, cast

T = TypeVar("T")
MOST = 2048  # the cache is cleared at this size, so that it does not grow during a long watch

_known: dict[object, Any] = {}


def _shared_copy(key: object, value: T) -> T:
    if len(_known) >= MOST:
        _known.clear()
    known: T = _known.setdefault(key, value)
    return known


def interned(value: T) -> T:
    """Return the shared copy of a hashable value.

    sys.intern is not used because it takes only strings, and on Python 3.12 never frees them.
    """
    known: T | None = _known.get(value)
    return _shared_copy(value, value) if known is None else known


def interned_json(value: T) -> T:
    """Return the shared copy of a JSON value, which need not be hashable."""
    # marshal is quicker than repr. In its later formats, equal values can give different bytes.
    return _shared_copy((marshal.dumps(cast(Any, value), 2),), value)


def interned_texts(mapping: dict[str, str]) -> dict[str, str]:
    """Return a copy of the mapping with shared keys and values, for a mapping that is unique as a whole."""
    first = _known.setdefault
    return {first(key, key): first(text, text) for key, text in mapping.items()}
