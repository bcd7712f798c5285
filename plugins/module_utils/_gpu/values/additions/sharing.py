"""Computes the Helm values that publish the device plugin configs for the declared ways of sharing."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ...fleet import Fleet
from ...sharing.configs import OUR_CONFIG_MAP, find_entry, new_entry, resources_to_share
from ...sharing.settings import OUR_KEYS, Sharing

CONFIG = "devicePlugin.config"


def sharing_values(in_force: Json, effective: Json, declared: Iterable[Sharing], fleet: Fleet) -> Json:
    """Return the values that add each missing config, or nothing if someone else keeps the plugin's ConfigMap.

    Our earlier configs stay, also when values files replace the rest, because a node or its template may select them.
    """
    config, earlier = lookup(effective, CONFIG) or {}, lookup(in_force, CONFIG) or {}
    if _is_foreign(config) or lookup(effective, "devicePlugin.enabled") is False or _uses_dra(effective):
        return {}
    given = _embedded(config)
    data = {**{key: text for key, text in _embedded(earlier).items() if key.startswith(OUR_KEYS)}, **given}
    data.update(_missing_entries(effective, data, declared, fleet))
    added = {key: text for key, text in data.items() if given.get(key) != text}
    name = config.get("name") or (earlier.get("name") if earlier.get("create") else None) or OUR_CONFIG_MAP
    return nested(CONFIG, {"create": True, "name": name, "data": added}) if added else {}


def config_map_findings(effective: Json, declared: Iterable[Sharing], fleet: Fleet) -> Iterator[Finding]:
    """Yield the change to make where new values cannot give the plugin's ConfigMap a needed config.

    That is so if someone else keeps the ConfigMap, or has edited one of our keys in the chart's.
    """
    config, operator = lookup(effective, CONFIG) or {}, fleet.operator
    files = operator.config_maps.get(config.get("name") or "") if operator else None
    if not operator or not files or files.is_ours:
        return
    if _is_foreign(config):
        data = _missing_entries(effective, files.data, declared, fleet)
        message = f"The device plugin reads this ConfigMap, which the chart does not create. It lacks {listed(data)}."
    else:
        ours = {key: text for key, text in _embedded(config).items() if key.startswith(OUR_KEYS)}
        data = {key: text for key, text in ours.items() if files.data.get(key, text).strip() != text.strip()}
        message = f"{listed(data)} was edited by hand, and a device plugin that restarts would use that."
    if data:
        command = f"kubectl patch configmap {config['name']} --namespace {operator.namespace} --type merge --patch"
        remedy = f"Change it where it is kept, or run: {command} {shlex.quote(json.dumps({'data': data}))}"
        yield Finding("sharing-config-missing", Severity.WARNING, f"ConfigMap {config['name']}", message, remedy)


def _missing_entries(effective: Json, data: Mapping[str, str], declared: Iterable[Sharing], fleet: Fleet) -> Json:
    default, strategy = str(lookup(effective, f"{CONFIG}.default") or ""), str(lookup(effective, "mig.strategy"))
    offered = {name for node in fleet.nodes.values() for name in node.allocatable}
    needs = {sharing: resources_to_share(sharing, strategy, offered) for sharing in declared}
    return dict(
        new_entry(sharing, str(data.get(default) or ""), resources)
        for sharing, resources in needs.items()
        if find_entry(sharing, data, default, resources) is None
    )


def _embedded(config: Json) -> dict[str, str]:
    data = config.get("data") if config.get("create") else None
    return {str(key): str(text) for key, text in (data or {}).items() if text is not None}


def _is_foreign(config: Json) -> bool:
    return bool(config.get("name")) and not config.get("create")


def _uses_dra(values: Json) -> bool:
    return bool(lookup(values, "gpuCluster.deployCR"))
