"""Parses and renders MIG definitions: mig-parted's file format, and our short form that gives all GPUs one layout."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..._common.documents import dump, load_mapping
from ..._common.errors import InputError, located
from ..._common.text import did_you_mean
from ..._kube.names import checked_value
from ..._kube.objects import Json

FILE_KEY = "config.yaml"
PROFILE = re.compile(
    r"(?:(?P<compute>[1-9]\d*)c\.)?(?P<base>(?P<slices>[1-9]\d*)g\.(?P<gigabytes>\d+)gb)(?P<attributes>[+-][a-z.]+(?:,[a-z.]+)*)?"
)
PCI_ID = re.compile(r"0x[0-9a-f]{8}(:0x[0-9a-f]{8})?", re.I)
ENTRY_KEYS = ("devices", "device-filter", "mig-enabled", "mig-devices")


@dataclass(frozen=True)
class Profile:
    """A MIG profile's name, such as 1c.3g.40gb or 1g.10gb+me, split into its parts."""

    base: str  # such as 3g.40gb
    slices: int
    gigabytes: int
    compute: int  # how many of the GPU instance's slices one device gets
    attributes: str

    @classmethod
    def parse(cls, name: str) -> Profile:
        if not (parts := PROFILE.fullmatch(name)):
            raise InputError(f"{name!r} is not a MIG profile; they look like 1g.10gb.")
        slices = int(parts["slices"])
        return cls(
            parts["base"], slices, int(parts["gigabytes"]), int(parts["compute"] or slices), parts["attributes"] or ""
        )

    @property
    def is_partial(self) -> bool:
        """Return whether a device gets only a part of its GPU instance's compute slices."""
        return self.compute != self.slices

    def __str__(self) -> str:
        """Return the short spelling of the name. The MIG manager's own check fails on a long one, such as 1c.1g.5gb."""
        return (f"{self.compute}c." if self.is_partial else "") + self.base + self.attributes


@dataclass(frozen=True)
class Entry:
    """One entry of a mig-parted config: which GPUs it applies to, and the MIG instances that each of them gets."""

    enabled: bool
    instances: Mapping[str, int]  # the count on each GPU, by profile
    devices: tuple[int, ...] | None = None  # GPU indices, or None for all GPUs
    pci_ids: tuple[str, ...] = ()  # the device-filter; empty for any model

    def to_file(self) -> Json:
        return {
            **({"device-filter": list(self.pci_ids)} if self.pci_ids else {}),
            "devices": "all" if self.devices is None else list(self.devices),
            "mig-enabled": self.enabled,
            **({"mig-devices": dict(self.instances)} if self.enabled else {}),
        }


Definition = tuple[Entry, ...]


def fingerprint(definition: Definition) -> str:
    """Return a short hash of the definition, which is the suffix of a derived config name."""
    return hashlib.sha256(json.dumps([e.to_file() for e in definition], sort_keys=True).encode()).hexdigest()[:8]


def parse_definitions(configs: Any) -> dict[str, Definition]:
    if not isinstance(configs, dict):
        raise InputError("must be a mapping from config names to layouts.")
    definitions = {}
    for name, given in configs.items():
        with located(str(name)):
            definitions[checked_value(str(name))] = _parse_definition(given)
    return definitions


@lru_cache(maxsize=64)
def parse_file(text: str) -> Mapping[str, Definition]:
    return parse_document(load_mapping(text))


def parse_document(document: Json) -> dict[str, Definition]:
    if unknown := [key for key in document if key not in ("version", "mig-configs")]:
        raise InputError(f"a mig-parted file has no key {unknown[0]!r}; configs go under `mig-configs`.")
    if document.get("version") != "v1" or not document.get("mig-configs"):
        raise InputError("a mig-parted file needs `version: v1` and at least one entry under `mig-configs`.")
    return parse_definitions(document["mig-configs"])


def render_file(definitions: Mapping[str, Definition]) -> str:
    configs = {name: [entry.to_file() for entry in definition] for name, definition in definitions.items()}
    return dump({"version": "v1", "mig-configs": configs})


def _parse_definition(given: Any) -> Definition:
    if isinstance(given, dict) and not given.keys().isdisjoint(ENTRY_KEYS):
        raise InputError("mig-parted's entries form a list; put a dash before this one.")
    if isinstance(given, dict) and given:
        return (Entry(True, _parse_instances(given)),)
    if not isinstance(given, list) or not given:
        raise InputError("give counts by profile, such as {1g.10gb: 7}, or mig-parted's list of entries.")
    entries = []
    for position, entry in enumerate(given, 1):
        with located(f"entry {position}"):
            entries.append(_parse_entry(entry))
    return tuple(entries)


def _parse_entry(entry: Any) -> Entry:
    if not isinstance(entry, dict):
        raise InputError("must be a mapping with devices and mig-enabled.")
    if unknown := [key for key in entry if key not in ENTRY_KEYS]:
        raise InputError(f"unknown key {unknown[0]!r}.{did_you_mean(str(unknown[0]), ENTRY_KEYS)}")
    devices, enabled, filters = entry.get("devices"), entry.get("mig-enabled"), entry.get("device-filter") or []
    filters = filters if isinstance(filters, list) else [filters]
    if devices != "all" and not (isinstance(devices, list) and devices and all(map(_is_count, devices))):
        raise InputError("devices must be `all` or a list of GPU indices, such as [0, 1].")
    if not isinstance(enabled, bool):
        raise InputError("mig-enabled must be true or false.")
    counts = entry.get("mig-devices")
    if (enabled and counts is None) or (not enabled and counts):
        raise InputError("mig-devices is needed when mig-enabled is true, and must be empty when it is false.")
    if not all(isinstance(text, str) and PCI_ID.fullmatch(text) for text in filters):
        raise InputError('device-filter takes PCI ids in quotes, such as "0x233010DE".')
    instances = _parse_instances(counts or {})
    return Entry(enabled, instances, None if devices == "all" else tuple(devices), tuple(filters))


def _parse_instances(counts: Any) -> dict[str, int]:
    if not isinstance(counts, dict):
        raise InputError("mig-devices must be a mapping from profiles to counts.")
    instances: Counter[str] = Counter()
    for name, count in counts.items():
        profile = Profile.parse(str(name))
        if not _is_count(count):
            hint = " Remove the quotes." if isinstance(count, str) and count.isdigit() else ""
            raise InputError(f"{name}: the count must be a whole number, not {count!r}.{hint}")
        instances[str(profile)] += int(count)
    if counts and not any(counts.values()):
        raise InputError("every count is zero; ask for at least one instance.")
    # Drop zero counts: they make the MIG manager's check fail, so that each of its runs is disruptive.
    return dict(+instances)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0
