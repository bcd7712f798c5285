"""Helpers that format text for messages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping

# Control characters, line separators, marks that reorder text, and the surrogates that UTF-8 cannot encode.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text as one line without control characters, so that it cannot control a terminal.

    This is needed because anyone who can write an annotation or a log line can put text into our output.
    """
    return UNPRINTABLE.sub(" ", text)


def near_matches(name: str, known: Iterable[str], cutoff: float = 0.7) -> list[str]:
    return difflib.get_close_matches(name, list(known), n=3, cutoff=cutoff)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests similar known names, to append to a message, or an empty string."""
    matches = near_matches(name, known)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""


def listed(items: Iterable[str], most: int = 5) -> str:
    """Return the first `most` items separated by commas, followed by the number of two or more others."""
    names = list(items)
    most += len(names) == most + 1
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def pairs(mapping: Mapping[str, object]) -> str:
    """Return the mapping as sorted `key=value` pairs, or "nothing" if it is empty."""
    return ", ".join(f"{key}={value}" for key, value in sorted(mapping.items())) or "nothing"


def shortened(text: str, most: int = 300) -> str:
    """Return the text as one line of at most `most` characters."""
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 3] + "..."


def as_text(value: object) -> str:
    """Return a YAML scalar as the text that its author meant. For example, an unquoted `true` arrives as a boolean."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_sentence(clause: str) -> str:
    """Return the clause with a capital letter and a full stop."""
    return f"{clause[:1].upper()}{clause[1:]}."
