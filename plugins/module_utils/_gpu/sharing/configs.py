"""Builds and finds the device plugin configs that give a node a declared way of sharing its GPUs.

A plugin reads its config again whenever it restarts, with no drain. So each config of ours is named after its content
and never changes, and a node gets another one only through its label.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping

from ..._common.documents import dump
from ..._kube.helm.tree import lookup, without
from ..._kube.objects import Json
from ..labels import MIG_RESOURCE, WHOLE_GPU
from ..mig.models import MODELS, label_spelling
from .settings import METHODS, OUR_KEYS, TIME_SLICING, Sharing, device_kinds, read_config

OUR_CONFIG_MAP = "gpuops-fleet-sharing"
NO_LABEL = ""  # in place of a key: the default config already gives what is declared


def resources_to_share(sharing: Sharing, mig_strategy: str, offered: Iterable[str]) -> list[str]:
    """Return the resources that a new config lists. The plugin skips those that a node does not have.

    Under `mixed` that is every known MIG profile, so that a new layout needs no new config.
    """
    if sharing.method != TIME_SLICING or mig_strategy != "mixed":
        return [WHOLE_GPU]
    known = (MIG_RESOURCE + label_spelling(profile) for model in MODELS for profile in model.profiles)
    return [WHOLE_GPU, *sorted({*known, *(name for name in device_kinds(offered) if name.startswith(MIG_RESOURCE))})]


def new_entry(sharing: Sharing, default: str, resources: Collection[str]) -> tuple[str, str]:
    """Return the key and the text of a config that shares these resources, and is otherwise like `default`."""
    text = dump(_config(sharing, default, resources))
    return f"{OUR_KEYS}{sharing}-{hashlib.sha256(text.encode()).hexdigest()[:8]}", text


def find_entry(sharing: Sharing, data: Mapping[str, str], default_key: str, resources: Collection[str]) -> str | None:
    """Return the key of a published config of ours that shares these resources in this way, NO_LABEL, or None."""
    default = str(data.get(default_key) or "")
    if not sharing.method and not read_config(default).get("sharing"):
        return NO_LABEL
    for key in sorted(key for key in data if key.startswith(f"{OUR_KEYS}{sharing}-")):
        config = read_config(str(data[key]))
        listed = lookup(config, f"sharing.{METHODS[sharing.method]}.resources") if sharing.method else ()
        names = [lookup(resource, "name") for resource in listed] if isinstance(listed, list) else []
        if config == _config(sharing, default, names) and (not sharing.method or set(resources) <= set(names)):
            return key
    return None


def _config(sharing: Sharing, default: str, resources: Iterable[str]) -> Json:
    """Return the default config with this sharing. Its options for the same method, such as `renameByDefault`, stay."""
    base = read_config(default)
    config = {"version": "v1", **without(base, "sharing")}
    if not sharing.method:
        return config
    section = METHODS[sharing.method]
    options = lookup(base, f"sharing.{section}")
    shared = [{"name": name, "replicas": sharing.replicas} for name in resources]
    return {**config, "sharing": {section: {**(options if isinstance(options, dict) else {}), "resources": shared}}}
