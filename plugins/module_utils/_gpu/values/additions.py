"""The values that declared taints and MIG configs call for. Nothing is added that is already in force."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..._common.errors import InputError, located
from ..._common.text import listed
from ..._kube.objects import Json
from ..._kube.taints import Taint, covering
from ..fleet import Fleet
from ..labels import MIG_CONFIG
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


def mig_values(effective: Json, declared: Mapping[str, Definition], wanted: Iterable[str], fleet: Fleet | None) -> Json:
    """A custom file replaces the stock one on every node, so it also takes over each stock name in use."""
    config = lookup(effective, "migManager.config") or {}
    if config.get("name") and not config.get("create"):
        raise InputError(
            f"mig_configs: the MIG manager reads the ConfigMap {config['name']}, which the chart does not create; "
            "define the configs there, or set migManager.config.name to an empty string."
        )
    published = published_configs(effective)
    selected = _selected_names(fleet)
    operator = fleet.operator if fleet else None
    stock = {name: stock_definition(operator, name) for name in {"all-disabled", *wanted, *selected}}
    in_force = {**{name: definition for name, definition in stock.items() if definition}, **published}
    for name, definition in declared.items():
        if name in selected and in_force.get(name, definition) != definition:
            raise InputError(
                f"mig_configs.{name}: {listed(selected[name])} already use another layout under that "
                "name, and a restarting MIG manager would apply it without a drain; give the new layout a new name."
            )
    definitions = {**in_force, **declared}
    if definitions == published:
        return {}
    data = {FILE_KEY: render_file(definitions)}
    return nested("migManager.config", {"create": True, "name": config.get("name") or OUR_CONFIG_MAP, "data": data})


def _selected_names(fleet: Fleet | None) -> dict[str, list[str]]:
    selected: dict[str, list[str]] = {}
    for node in fleet.nodes.values() if fleet else ():
        if name := node.labels.get(MIG_CONFIG):
            selected.setdefault(name, []).append(node.name)
    return selected
