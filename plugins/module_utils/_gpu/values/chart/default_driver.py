"""Predicts the NVIDIADriver that the chart renders from the values. The pools' objects copy their fields from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...._kube.helm.tree import lookup, merge, merge_patch, nested, pruned
from ...._kube.objects import Document, Json, parse_document
from ...operands import DEFAULT_DRIVER
from ..checks.driver_objects import renders_default_driver

SAME_NAME = (
    *("repository", "image", "version", "kernelModuleType", "usePrecompiled", "imagePullSecrets", "manager", "rdma"),
    *("startupProbe", "livenessProbe", "readinessProbe", "resources", "env", "args", "secretEnv", "hostNetwork"),
    *("certConfig", "kernelModuleConfig"),
)
# The value that the chart puts in each field.
SOURCES = {
    **{name: f"driver.{name}" for name in SAME_NAME},
    **{name: f"daemonsets.{name}" for name in ("tolerations", "labels", "annotations")},
    **{name: name for name in ("gds", "gdrcopy")},
    "repoConfig.name": "driver.repoConfig.configMapName",
    "licensingConfig.secretName": "driver.licensingConfig.secretName",
    "licensingConfig.name": "driver.licensingConfig.configMapName",
    "virtualTopologyConfig.name": "driver.virtualTopology.config",
}


def assuming_default_driver(drivers: Sequence[Document], before: Json, after: Json) -> list[Document]:
    """Return the NVIDIADriver objects as they will be once the effective values have changed."""
    others = [driver for driver in drivers if driver.name != DEFAULT_DRIVER]
    live = next((driver for driver in drivers if driver.name == DEFAULT_DRIVER), None)
    if not renders_default_driver(after):
        return others if renders_default_driver(before) else list(drivers)
    if live is None:
        spec = {"default": True, **_spec_from(after)}
        return [parse_document({"metadata": {"name": DEFAULT_DRIVER}, "spec": spec}), *others]
    spec = pruned(merge(live.body.get("spec") or {}, merge_patch(_spec_from(before), _spec_from(after))))
    return [replace(live, body={**live.body, "spec": spec}), *others]


def _spec_from(values: Json) -> Json:
    return pruned(merge(*(nested(field, lookup(values, path)) for field, path in SOURCES.items())))
