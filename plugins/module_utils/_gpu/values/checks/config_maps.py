"""Reads a `config` section of the values, which names a ConfigMap and may have the chart create it."""

from __future__ import annotations

from collections.abc import Mapping

from ...._common.outcome import Severity
from ...._common.text import as_text
from ...._kube.objects import Json
from ...fleet import ConfigFiles

ConfigMaps = Mapping[str, ConfigFiles]


def files_of(config: Json, config_maps: ConfigMaps | None) -> Mapping[str, str]:
    if not config.get("name"):
        return {}
    live = (config_maps or {}).get(config["name"])
    data = config.get("data") or {} if config.get("create") else live.data if live else {}
    return {as_text(key): text for key, text in data.items() if text is not None}


def config_map_problem(config: Json, config_maps: ConfigMaps | None) -> tuple[Severity, str, str] | None:
    """Return severity, message and remedy if `name`, `create` and `data` do not give a usable ConfigMap, or None."""
    name, creates = config.get("name"), bool(config.get("create") and config.get("data"))
    if creates and not name:
        return Severity.ERROR, "The ConfigMap that it creates has no name.", "Set its name."
    if config.get("data") and not config.get("create"):
        return Severity.WARNING, "Its data is ignored, because create is not true.", "Set create and name."
    if name and not creates and config_maps is not None and name not in config_maps:
        message = f"The operator's namespace has no ConfigMap {name}, so the pods that mount it cannot start."
        return Severity.ERROR, message, "Create it first, or give create and data here."
    return None
