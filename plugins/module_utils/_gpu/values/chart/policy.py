"""Converts between a ClusterPolicy's spec and the chart's values, for an operator that has no Helm release."""

from __future__ import annotations

from ...._kube.helm.tree import Path, leaves, lookup, merge, nested, nested_at, without
from ...._kube.objects import Json
from ...operator import Operator
from ...placement.tolerations import NFD_LIST, set_by_values, values_list_of
from .keys import NFD

RENAMED = {
    "driver.upgradePolicy.gpuPodDeletion": "driver.upgradePolicy.podDeletion",
    "driver.nvidiaDriverCRD.enabled": "driver.useNvidiaDriverCRD",
}
WITH_CONFIG_MAP = ("devicePlugin.config", "migManager.config")
EMBEDDED_FILES = [f"{config}.data" for config in WITH_CONFIG_MAP]
EMBEDDED = [f"{config}.{key}" for config in WITH_CONFIG_MAP for key in ("create", "data")]
CHART_ONLY = (
    *(NFD, "nfd", "platform", "global", "nameOverride", "fullnameOverride", "extraObjects"),
    *("clusterPolicy", "gpuCluster", "draDriver", "dcgmExporter.config.create", "dcgmExporter.config.data"),
    *(f"driver.nvidiaDriverCRD.{key}" for key in ("deployDefaultCR", "driverType", "nodeSelector")),
    *(f"operator.{key}" for key in ("repository", "image", "version", "imagePullPolicy", "imagePullSecrets", "env")),
    *(f"operator.{key}" for key in ("tolerations", "resources", "affinity", "nodeSelector", "priorityClassName")),
    *(f"operator.{key}" for key in ("annotations", "labels", "logging", "upgradeCRD", "cleanupCRD")),
)
POLICY_ONLY = (
    *("daemonsets.podSecurityContext", "dcgm.hostPort", "psp", "toolkit.args"),
    *(f"{section}.driverManager.imagePullSecrets" for section in ("vfioManager", "vgpuManager")),
)


def as_spec(values: Json) -> Json:
    """Return the chart's values as a ClusterPolicy's spec, without the keys that only the chart reads."""
    return _moved(without(values, *CHART_ONLY, *EMBEDDED), RENAMED)


def as_values(spec: Json) -> Json:
    """Return a ClusterPolicy's spec with its fields renamed to the chart's keys."""
    return _moved(spec, {path: chart_path for chart_path, path in RENAMED.items()})


def chart_only_fields(spec: Json) -> list[str]:
    """Return the keys in the spec that only the chart reads.

    In a ClusterPolicy, the API server rejects or drops them.
    """
    shared = ("operator.annotations", "operator.labels")
    present = [path for path in (*RENAMED, *CHART_ONLY, *EMBEDDED) if lookup(spec, path) is not None]
    return [
        f"{path} (its own is {RENAMED[path]})" if path in RENAMED else path for path in present if path not in shared
    ]


def chart_path(path: Path) -> str:
    """Return the dotted values path under which this field of a ClusterPolicy is declared."""
    return ".".join(next(leaves(as_values(nested_at(path, True)))))


def live_values(operator: Operator, takes_config_maps: bool) -> Json:
    """Return the values in force, as far as the live objects show them.

    The data of ConfigMaps that we created is returned as embedded in the values. With `takes_config_maps`, so is the
    data of other sharing and MIG ConfigMaps that the spec names.
    """
    workers = [ds for ds in operator.daemonsets if values_list_of(ds) == NFD_LIST and set_by_values(ds, operator)]
    has_own_nfd = bool(workers) and workers[0].controller is None
    layers = [nested(NFD_LIST, workers[0].tolerations) if has_own_nfd else nested("nfd.enabled", False)]
    for config in WITH_CONFIG_MAP:
        files = operator.config_maps.get(lookup(operator.spec, f"{config}.name") or "")
        if files and (files.is_ours or takes_config_maps):
            layers.append(nested(config, {"create": True, "data": dict(files.data)}))
    return merge(as_values(operator.spec), *layers)


def embedded_config_maps(values: Json) -> dict[str, Json]:
    """Return the data of each ConfigMap that the values create, by the ConfigMap's name."""
    configs = (lookup(values, path) or {} for path in WITH_CONFIG_MAP)
    return {
        config["name"]: {key: text for key, text in config["data"].items() if text is not None}
        for config in configs
        if config.get("create") and config.get("data") and config.get("name")
    }


def _moved(values: Json, moves: dict[str, str]) -> Json:
    present = {old: new for old, new in moves.items() if lookup(values, old) is not None}
    return merge(without(values, *present), *(nested(new, lookup(values, old)) for old, new in present.items()))
