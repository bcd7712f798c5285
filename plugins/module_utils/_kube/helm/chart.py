"""Reads a Helm chart that is a local folder or archive."""

from __future__ import annotations

import tarfile
from contextlib import suppress
from pathlib import Path

from ..._common.documents import load_mapping
from ..._common.errors import InputError
from ..._common.text import as_text


def local_chart_version(chart_ref: str) -> str | None:
    """Return the version of the chart at this path, or None if `chart_ref` is no folder or archive."""
    path = Path(chart_ref).expanduser()
    with suppress(OSError, tarfile.TarError, StopIteration, InputError):
        if path.is_dir():
            return as_text(load_mapping((path / "Chart.yaml").read_bytes()).get("version"))
        with tarfile.open(path) as archive:
            file = archive.extractfile(next(m for m in archive if m.name.split("/")[1:] == ["Chart.yaml"]))
            return as_text(load_mapping(file.read()).get("version")) if file else None
    return None
