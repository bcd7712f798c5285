"""The option `reason`, in which a person says why nodes are drained, rebooted or paused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._common.text import shortened

NO_REASON = "no reason given"
LONGEST_REASON = 200


def given_reason(params: Mapping[str, Any]) -> str:
    """Return the reason as one line that is short enough to store, or an empty string if none is given."""
    return shortened(params["reason"] or "", LONGEST_REASON)
