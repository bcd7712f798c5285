"""Checks the device plugin's time-slicing and MPS configs that the values embed or name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...._common.documents import load_mapping
from ...._common.errors import InputError
from ...._common.outcome import Finding, Severity
from ...._common.text import as_text, did_you_mean, listed
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ...fleet import Fleet
from ...labels import MIG_RESOURCE, PLUGIN_CONFIG
from ...sharing.settings import METHODS, MOST_MPS_REPLICAS, OUR_KEYS
from .config_maps import ConfigMaps, config_map_problem, files_of

SHARING = "devicePlugin.config"


def sharing_findings(values: Json, fleet: Fleet, config_maps: ConfigMaps | None) -> Iterator[Finding]:
    """Yield the findings about time-slicing and MPS configs. `config_maps` is None if there is no cluster to read."""
    config = lookup(values, SHARING) or {}
    if lookup(values, "devicePlugin.enabled") is False:
        return
    if problem := config_map_problem(config, config_maps):
        yield problem.finding("sharing-inactive", SHARING)
    files = files_of(config, config_maps)
    has_ours = any(key.startswith(OUR_KEYS) for key in files)  # a rollout will label the nodes with those keys
    labelled = {key for node in fleet.nodes.values() if (key := node.labels.get(PLUGIN_CONFIG))}
    if config.get("name") and not problem and not config.get("default") and not labelled and not has_ours:
        only = nested(f"{SHARING}.default", next(iter(files))) if len(files) == 1 else None
        message = f"With no default, only nodes with the label {PLUGIN_CONFIG} use {config['name']}"
        message += "." if config_maps is None else ", and none has it."
        remedy = "Name one of its keys here, or label the nodes."
        yield Finding("sharing-inactive", Severity.WARNING, f"{SHARING}.default", message, remedy, only)
    selected = {*labelled, *filter(None, [as_text(config.get("default"))])}
    for key in sorted(selected - files.keys()) if files else ():
        message = f"{key} is selected, but {config['name']} has only {listed(files)}, so the plugin cannot start."
        remedy = did_you_mean(key, files).strip() or "Select one of those."
        yield Finding("sharing-inactive", Severity.ERROR, f"{SHARING}.data.{key}", message, remedy)
    for key, text in files.items():
        for severity, message in _sharing_problems(text, lookup(values, "mig.strategy")):
            # Our own configs are checked against each node that is to get them.
            if key.startswith(OUR_KEYS) and (key not in selected or severity is not Severity.ERROR):
                continue
            is_used = config.get("create") or key in selected
            subject, remedy = f"{SHARING}.data.{key}", "Correct that config, or mig.strategy."
            yield Finding("sharing-invalid", severity if is_used else Severity.WARNING, subject, message, remedy)


def _sharing_problems(text: Any, strategy: str) -> Iterator[tuple[Severity, str]]:
    try:
        config = load_mapping(str(text))
    except InputError as error:
        yield Severity.ERROR, f"The device plugin cannot read it: {error}"
        return
    if config.get("version", "v1") != "v1":
        yield Severity.ERROR, "Its version must be v1."
    if strategy == "mixed" and lookup(config, "flags.migStrategy") not in (None, strategy):
        yield Severity.WARNING, "Its flags.migStrategy contradicts mig.strategy, which is mixed and wins."
    for method in METHODS.values():
        if (settings := lookup(config, f"sharing.{method}")) is not None:
            yield from _resource_problems(method, lookup(settings, "resources"), strategy)


def _resource_problems(method: str, resources: Any, strategy: str) -> Iterator[tuple[Severity, str]]:
    is_filled_list = isinstance(resources, list) and bool(resources)
    if not is_filled_list or not all(isinstance(lookup(resource, "name"), str) for resource in resources):
        yield Severity.ERROR, f"sharing.{method}.resources must list a name and replicas for each resource."
        return
    if method == "mps" and strategy == "mixed":
        yield Severity.ERROR, "The device plugin refuses MPS under mig.strategy mixed."
    for resource in resources:
        name, replicas = resource["name"], resource.get("replicas")
        if not isinstance(replicas, int) or replicas < 2 or (method == "mps" and replicas > MOST_MPS_REPLICAS):
            most = f" and at most {MOST_MPS_REPLICAS}" if method == "mps" else ""
            yield Severity.ERROR, f"The replicas of {name} must be a number, at least 2{most}."
        elif name.startswith(MIG_RESOURCE) and strategy != "mixed":
            yield Severity.WARNING, f"No node offers {name} unless mig.strategy is mixed."
