"""One revision of a Helm release, and how Helm encodes it in a Secret or a ConfigMap."""

from __future__ import annotations

import base64
import gzip
import json
import zlib
from dataclasses import dataclass

from ..._common.errors import FleetError
from ..objects import Document, Json


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    revision: int
    status: str
    chart_name: str
    chart_version: str
    defaults: Json  # the chart's own values
    values: Json  # the values that the user set
    manifest: str
    storage: str
    stored: Document  # the Secret or ConfigMap

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending")


def parse_release(stored: Document, storage: str) -> Release:
    content = _unpacked(stored, storage)
    chart = content["chart"]
    return Release(
        name=content["name"],
        namespace=stored.namespace,
        revision=content["version"],
        status=content["info"]["status"],
        chart_name=chart["metadata"]["name"],
        chart_version=chart["metadata"]["version"],
        defaults=chart.get("values") or {},
        values=content.get("config") or {},
        manifest=content.get("manifest", ""),
        storage=storage,
        stored=stored,
    )


def as_failed(stored: Document, storage: str) -> Json:
    """Return the `data` of the Secret or ConfigMap, with the revision's status changed to failed."""
    content = _unpacked(stored, storage)
    content["info"].update(status="failed", description="Helm was stopped before it finished.")
    text = base64.b64encode(gzip.compress(json.dumps(content).encode()))
    return {"release": (base64.b64encode(text) if storage == "secret" else text).decode()}


def _unpacked(stored: Document, storage: str) -> Json:
    """Decode a revision. Helm's own encoding is gzip and base64, and a Secret adds base64 again."""
    try:
        text = stored.body["data"]["release"]
        packed = base64.b64decode(base64.b64decode(text) if storage == "secret" else text)
        return dict(json.loads(gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed))
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        raise FleetError(
            f"The {storage} {stored.key} holds no Helm release; if it was edited by hand, restore or delete it."
        ) from None
