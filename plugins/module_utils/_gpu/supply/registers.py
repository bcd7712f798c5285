"""The node annotations in which HAMi's and Volcano's plugins list the physical GPUs."""

from __future__ import annotations

import json
from contextlib import suppress

from ..._kube.objects import Node
from .resources import HAMI, VOLCANO

ANNOTATIONS = {HAMI: "hami.io/node-nvidia-register", VOLCANO: "volcano.sh/node-vgpu-register"}


def registered_gpus(node: Node, kind: str) -> dict[str, bool]:
    """Return whether each GPU is healthy, by its UUID. An annotation that we cannot read lists none.

    It is a JSON list, or entries such as `GPU-1a2b,10,23034,100,NVIDIA-L4,0,true` with colons between them.
    """
    text = node.annotations.get(ANNOTATIONS.get(kind, ""), "").strip()
    if text.startswith("["):
        with suppress(ValueError, TypeError, KeyError):
            return {str(gpu["id"]): bool(gpu.get("health")) for gpu in json.loads(text)}
        return {}
    entries = (entry.strip().split(",") for entry in text.split(":"))
    return {fields[0]: "false" not in fields for fields in entries if len(fields) > 3}
