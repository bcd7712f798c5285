"""Limits on the size of input. They are checked before YAML aliases are expanded, as a few can expand to gigabytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import InputError

MOST_BYTES, MOST_DEPTH, MOST_NODES = 4 * 2**20, 50, 500_000


@dataclass(frozen=True)
class Size:
    """The amount of data once each YAML alias is replaced by the value that it refers to."""

    nodes: float = 0
    characters: float = 0

    def __add__(self, other: Size) -> Size:
        return Size(self.nodes + other.nodes, self.characters + other.characters)

    def __sub__(self, other: Size) -> Size:
        return Size(self.nodes - other.nodes, self.characters - other.characters)

    def limit_passed(self, depth: int) -> str | None:
        """Return a description of the limit that this size or the nesting depth exceeds, or None."""
        if self.nodes > MOST_NODES:
            return f"{MOST_NODES:,} values, counting aliases"
        if self.characters > MOST_BYTES:
            return f"{MOST_BYTES >> 20} MiB of text, counting aliases"
        return f"{MOST_DEPTH} levels" if depth > MOST_DEPTH else None


def require_small(length: int, most: int = MOST_BYTES) -> None:
    if length > most:
        raise InputError(f"is larger than the limit of {MOST_BYTES >> 20} MiB.")


def read_small(path: str) -> bytes:
    """Return a file's content, or raise InputError if it is too large. No more than the limit plus one byte is read."""
    with open(path, "rb") as file:
        content = file.read(MOST_BYTES + 1)
    require_small(len(content))
    return content


def require_bounded(data: Any) -> None:
    """Raise InputError if the data exceeds a limit once its shared parts are counted separately.

    Ansible keeps a variable's YAML aliases shared until it templates the variable, which expands them.
    """
    total, waiting = Size(), [(data, 0)]
    while waiting:
        item, depth = waiting.pop()
        inner = [*item, *item.values()] if isinstance(item, Mapping) else item if isinstance(item, list) else ()
        total += Size(len(inner), len(item) if isinstance(item, str) else 0)
        if limit := total.limit_passed(depth):
            raise InputError(f"passes the limit of {limit}.")
        waiting += [(each, depth + 1) for each in inner]
