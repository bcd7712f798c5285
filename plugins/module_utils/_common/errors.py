"""Failures that the user can act on. Each message names the cause and the fix."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class FleetError(Exception):
    """An error that is reported to the user as its message alone, with no traceback."""


class InputError(FleetError):
    """An option or a file is wrong."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix the message of any InputError in the `with` block with `where`, its place in the user's input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
