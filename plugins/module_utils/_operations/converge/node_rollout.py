"""gpu_node_rollout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._cluster.context import Context
from ..driver import rollout
from ..mig import work


def run(context: Context, params: Mapping[str, Any]) -> None:
    rollout.run(context, params)
    if params["mig_config"]:
        work.run(context, {**params, "config": params["mig_config"], "method": params["mig_method"]})
