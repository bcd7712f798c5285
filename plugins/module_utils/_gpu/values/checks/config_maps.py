"""Reads a `config` section of the values, which names a ConfigMap and may have the chart create it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...._common.outcome import Finding, Severity
from ...._common.text import as_text
from ...._kube.objects import Json
from ...operator import ConfigFiles

ConfigMaps = Mapping[str, ConfigFiles]


class ConfigMapProblem(NamedTuple):
    severity: Severity
    message: str
    remedy: str

    def finding(self, id: str, subject: str) -> Finding:
        return Finding(id, self.severity, subject, self.message, self.remedy)


def files_of(config: Json, config_maps: ConfigMaps | None) -> Mapping[str, str]:
    """Return the ConfigMap's files: the embedded ones if the chart creates it, and else those in the cluster."""
    if not config.get("name"):
        return {}
    if config.get("create"):
        data = config.get("data") or {}
    else:
        live = (config_maps or {}).get(config["name"])
        data = live.data if live else {}
    return {as_text(key): text for key, text in data.items() if text is not None}


def config_map_problem(config: Json, config_maps: ConfigMaps | None) -> ConfigMapProblem | None:
    """Return why `name`, `create` and `data` do not give a usable ConfigMap, or None if they do."""
    name, creates = config.get("name"), bool(config.get("create") and config.get("data"))
    if creates and not name:
        return ConfigMapProblem(Severity.ERROR, "The ConfigMap that it creates has no name.", "Set its name.")
    if config.get("data") and not config.get("create"):
        return ConfigMapProblem(
            Severity.WARNING, "Its data is ignored, because create is not true.", "Set create and name."
        )
    if name and not creates and config_maps is not None and name not in config_maps:
        message = f"The operator's namespace has no ConfigMap {name}, so the pods that mount it cannot start."
        return ConfigMapProblem(Severity.ERROR, message, "Create it first, or give create and data here.")
    return None
