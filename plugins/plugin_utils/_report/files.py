# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Writes one report file for all clusters of a playbook, although each host reports from its own process."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

from ...module_utils._common.errors import FleetError
from ...module_utils._common.stored import FORMAT

Document = Mapping[str, Any]


def as_json(document: Document) -> str:
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def add_to_file(path: Path, render: Callable[[Document], str], host: str, cluster: Document, scratch: Path) -> None:
    """Add this host's cluster to the report file, by rewriting the file with all clusters that have reported so far.

    Those are collected in `scratch`, a folder that is deleted when the playbook ends.
    """
    gathered = scratch / f"gpuops-fleet-{hashlib.sha256(os.fsencode(path)).hexdigest()}"
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with gathered.open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps([host, cluster]) + "\n")
            file.seek(0)
            clusters = dict(map(json.loads, file))
            path.parent.mkdir(parents=True, exist_ok=True)
            text = render({"format": FORMAT, "clusters": dict(sorted(clusters.items()))})
            unfinished.write_text(text, encoding="utf-8", errors="replace")
            unfinished.replace(path)
    except OSError as error:
        if unfinished.is_file():
            unfinished.unlink()
        raise FleetError(f"The report cannot be written to {path} ({error.strerror}); give another path.") from None
