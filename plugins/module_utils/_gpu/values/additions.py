"""The values that declared taints and MIG configs call for. Nothing is added that is already in force."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..._common.errors import InputError, located
from ..._kube.objects import Json
from ..._kube.taints import Taint, covering
from ..fleet import Operator
from ..mig.config import FILE_KEY, Definition, parse_file, render_file
from ..mig.sources import stock_definition
from ..tolerations import CHART_DEFAULTS, NFD_LIST
from .tree import lookup, merge, nested

OUR_CONFIG_MAP = "gpuops-fleet-mig-config"


def toleration_values(effective: Json, taints: Sequence[Taint]) -> Json:
    lists = []
    for path, default in CHART_DEFAULTS.items():
        if path == NFD_LIST and lookup(effective, "nfd.enabled") is False:
            continue
        existing = lookup(effective, path) or default
        if (wanted := covering(existing, taints)) != existing:
            lists.append(nested(path, wanted))
    return merge(*lists)


def published_configs(effective: Json) -> Mapping[str, Definition]:
    """The definitions in the ConfigMap that these values create."""
    config = lookup(effective, "migManager.config") or {}
    text = (config.get("data") or {}).get(FILE_KEY) if config.get("create") else None
    with located(f"migManager.config.data.{FILE_KEY}"):
        return parse_file(str(text)) if text else {}


def mig_values(
    in_force: Json,
    effective: Json,
    declared: Mapping[str, Definition],
    in_use: Iterable[str],
    operator: Operator | None,
) -> Json:
    """A custom file replaces the stock one on every node, so it also takes over each stock name in use."""
    config = lookup(effective, "migManager.config") or {}
    if config.get("name") and not config.get("create"):
        raise InputError(
            f"mig_configs: the MIG manager reads the ConfigMap {config['name']}, which the chart does not create; "
            "define the configs there, or set migManager.config.name to an empty string."
        )
    stock = {name: definition for name in {"all-disabled", *in_use} if (definition := stock_definition(operator, name))}
    definitions = {**stock, **published_configs(in_force), **published_configs(effective), **declared}
    if definitions == published_configs(effective):
        return {}
    data = {FILE_KEY: render_file(definitions)}
    return nested("migManager.config", {"create": True, "name": config.get("name") or OUR_CONFIG_MAP, "data": data})
