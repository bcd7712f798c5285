"""Collects the options `gpu_resources` and `gpus`, which every read of the cluster takes into account."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._common.errors import located
from .._gpu.supply.declared import DeclaredGpus, parse_pattern
from .targets import Targets


def declared_gpus(params: Mapping[str, Any]) -> DeclaredGpus:
    with located("gpu_resources"):
        patterns = tuple(map(parse_pattern, params.get("gpu_resources") or ()))
    targets = Targets.parse({**params, "taints": None})  # taints that are to be absent have another form
    pools = [(pool.selection.covers, pool.overrides["gpus"]) for pool in targets.pools if "gpus" in pool.overrides]
    return DeclaredGpus(patterns, targets.defaults.get("gpus"), pools)
