"""Reads and writes the files that a module gives to its user. A failure is an InputError that names the file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError


def start_of_file(path: Path, length: int) -> bytes | None:
    """Return the first bytes of a file, or None if there is no such file yet."""
    with _explained("read", path):
        if not path.exists():
            return None
        if not path.is_file():
            raise InputError(f"{path} is not a regular file; give the path of a file.")
        with path.open("rb") as file:
            return file.read(length)


def create_file(path: Path, content: bytes) -> bool:
    """Write a new file. Return False if it exists, as when another process was first."""
    with _explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file:
                file.write(content)
        except BaseException:
            path.unlink()
            raise
    return True


def replace_private_file(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, and replace any earlier one in a single step."""
    with _explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".gpuops-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {path} ({error.strerror}); give another path.") from None
