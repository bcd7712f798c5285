# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Lays out the rows of the text summary."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...module_utils._common.text import listed

Row = Sequence[str]
MOST_ROWS, MOST_NAMES, WIDEST_COLUMN = 30, 3, 44


def with_names(rows: Iterable[Row]) -> list[Row]:
    """Merge the rows that differ only in their first cell, a node's name, into one row that lists the names."""
    names: dict[Row, list[str]] = {}
    for name, *rest in rows:
        names.setdefault(tuple(rest), []).append(name)
    return [(listed(own, MOST_NAMES), *rest) for rest, own in names.items()]


def table(rows: Sequence[Row]) -> list[str]:
    """Return the rows as lines with aligned columns, cut to MOST_ROWS."""
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows[:MOST_ROWS])]
    return cut(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows])


def cut(lines: Sequence[str]) -> list[str]:
    """Return the first MOST_ROWS lines, and a line that counts the rest if that saves any."""
    if len(lines) <= MOST_ROWS + 1:
        return list(lines)
    return [*lines[:MOST_ROWS], f"and {len(lines) - MOST_ROWS} more"]
