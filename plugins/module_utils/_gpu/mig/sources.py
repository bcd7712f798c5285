"""Finds the ConfigMap or file from which a node's MIG manager reads its definitions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from ..._common.errors import InputError, located
from ..._common.stored import Place
from ..._kube.helm.tree import lookup
from ..labels import MIG_DISABLED
from ..operands import Operand
from ..operator import ConfigFiles, Operator
from .config import FILE_KEY, Definition, Entry, Profile, parse_file
from .models import MODELS, Model, label_spelling, most_instances
from .publishing import CURRENT_KEY, current_entries

STOCK_CONFIG_MAP = "default-mig-parted-config"
OUR_CONFIG_MAP = "gpuops-fleet-mig-config"
GENERATED_SUFFIX = "-mig-config"
GENERATED_FILE = "/etc/nvidia-mig-manager/generated-config.yaml"
MOUNTED_FILE = "/mig-parted-config/config.yaml"
# NVIDIA's stock file has these profiles without a device-filter. They belong to a GPU that reports 189 GB, which is not
# in MODELS.
OTHER_STOCK_PROFILES = {"3g.95gb": 2, "4g.95gb": 1, "7g.189gb": 1}


def custom_config_map(operator: Operator) -> str | None:
    """Return the name of the MIG ConfigMap that the operator's settings name, or None if the stock one is used."""
    name = lookup(operator.spec, "migManager.config.name")
    return None if name == STOCK_CONFIG_MAP else name or None


def definitions_for(operator: Operator, node: str) -> Mapping[str, Definition]:
    """Return the definitions that the node's MIG manager can apply, by name.

    A custom ConfigMap replaces all other sources. From v26.3 on, a manager generates its own definitions and publishes
    a copy in a ConfigMap. Otherwise the stock definitions apply.
    """
    if custom := custom_config_map(operator):
        if custom not in operator.config_maps:
            raise InputError(f"the ConfigMap {custom}, named by migManager.config.name, does not exist; create it.")
        return _read(custom, operator.config_maps[custom])
    generated = node + GENERATED_SUFFIX
    return _read(generated, operator.config_maps[generated]) if generated in operator.config_maps else _stock(operator)


def current_entry(operator: Operator, name: str) -> str:
    """Return the entry that a config name stands for, which is a derived name if the config was edited while in use."""
    return published_entries(operator).get(name, name)


def published_entries(operator: Operator) -> dict[str, str]:
    """Return the entry that each edited config name stands for.

    The ConfigMap key that holds this mapping must not be removed, or nodes would go back to their old definitions.
    """
    name = custom_config_map(operator) or ""
    place = Place.in_config_map(operator.namespace, name, CURRENT_KEY, may_be_removed=False)
    return current_entries(operator.config_maps[name].data, place) if name in operator.config_maps else {}


def file_in_pod(operator: Operator, node: str) -> str:
    """Return the path, in the MIG manager's pod, of the file with the definitions that `definitions_for` returns."""
    if given := manager_setting(operator, "CONFIG_FILE"):
        return given
    is_generated = node + GENERATED_SUFFIX in operator.config_maps
    return GENERATED_FILE if is_generated else manager_setting(operator, "DEFAULT_CONFIG_FILE") or MOUNTED_FILE


def manager_setting(operator: Operator, variable: str) -> str | None:
    """Return the value of an environment variable in the MIG manager's DaemonSet, or None."""
    daemonsets = operator.daemonsets_of(Operand.MIG_MANAGER)
    containers = (container for daemonset in daemonsets for container in daemonset.pod_spec["containers"])
    entries = (entry for container in containers for entry in container.get("env", ()))
    return next((entry.get("value") for entry in entries if entry["name"] == variable), None)


def stock_definition(operator: Operator | None, name: str) -> Definition | None:
    """Return NVIDIA's stock definition with this name, from the cluster or else from our table of models, or None."""
    return _stock(operator).get(name) or _stock_from_models().get(name)


def _stock(operator: Operator | None) -> Mapping[str, Definition]:
    files = operator.config_maps.get(STOCK_CONFIG_MAP) if operator else None
    return _read(STOCK_CONFIG_MAP, files) if files else _stock_from_models()


def _read(name: str, files: ConfigFiles) -> Mapping[str, Definition]:
    with located(f"{FILE_KEY} in the ConfigMap {name}"):
        return parse_file(files.data.get(FILE_KEY, ""))


@lru_cache(maxsize=1)
def _stock_from_models() -> Mapping[str, Definition]:
    """Return the stock definitions as computed from MODELS, for a cluster whose operator is not installed yet."""
    ids_by_layout: dict[tuple[str, tuple[tuple[str, int], ...]], tuple[str, ...]] = {}
    for model in MODELS:
        for name, layout in _stock_layouts(model).items():
            key = (name, tuple(layout.items()))
            ids_by_layout[key] = ids_by_layout.get(key, ()) + model.pci_ids
    definitions: dict[str, Definition] = {MIG_DISABLED: (Entry(False, {}),), "all-enabled": (Entry(True, {}),)}
    definitions.update({f"all-{name}": (Entry(True, {name: count}),) for name, count in OTHER_STOCK_PROFILES.items()})
    for (name, instances), pci_ids in ids_by_layout.items():
        definitions[name] = (*definitions.get(name, ()), Entry(True, dict(instances), pci_ids=pci_ids))
    return definitions


def _stock_layouts(model: Model) -> dict[str, dict[str, int]]:
    """Return the stock configs of one model, by name."""
    layouts = {"all-balanced": model.balanced}
    for profile in model.profiles:
        count = most_instances(profile, model.shapes[Profile.parse(profile).base])
        layouts[f"all-{label_spelling(profile)}"] = {profile: count}
    return layouts
