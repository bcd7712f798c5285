"""Reading a Helm release from the Secrets in which Helm keeps it."""

from __future__ import annotations

import base64
import gzip
import json
from dataclasses import dataclass

from .objects import Document, Json


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    revision: int
    status: str
    chart_name: str
    chart_version: str
    defaults: Json  # the chart's own values
    values: Json  # what its user set
    manifest: str
    started: float


def parse_release(secret: Document) -> Release:
    packed = base64.b64decode(base64.b64decode(secret.body["data"]["release"]))
    stored = json.loads(gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed)
    chart = stored["chart"]
    return Release(
        name=stored["name"],
        namespace=secret.namespace,
        revision=stored["version"],
        status=stored["info"]["status"],
        chart_name=chart["metadata"]["name"],
        chart_version=chart["metadata"]["version"],
        defaults=chart.get("values") or {},
        values=stored.get("config") or {},
        manifest=stored.get("manifest", ""),
        started=secret.created,
    )
