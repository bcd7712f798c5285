"""What we keep in a cluster: where, and in which envelope."""

from __future__ import annotations

import json
from typing import Any

from .errors import FleetError

NAMESPACE = "gpuops-fleet"
PREFIX = "gpuops.fleet/"
PAUSED = PREFIX + "paused"
MANAGED = PREFIX + "managed"
ROLLOUT = PREFIX + "rollout"
FORMAT = 1


class UnreadableFormat(FleetError):
    def __init__(self, where: str) -> None:
        super().__init__(f"{where} was written by a newer gpuops.fleet, or edited by hand; upgrade the collection.")


def pack(content: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **content}, separators=(",", ":"))


def unpack(text: str, where: str, *required: str) -> dict[str, Any]:
    try:
        content = dict(json.loads(text))
    except (ValueError, TypeError):
        raise UnreadableFormat(where) from None
    if content.pop("format", None) != FORMAT or not content.keys() >= set(required):
        raise UnreadableFormat(where)
    return content
