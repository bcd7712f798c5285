"""Builds the file of MIG definitions that we publish in the MIG manager's ConfigMap.

A MIG manager applies its node's entry whenever it starts, without a drain. So an entry never changes while a node
selects it: the edited definition is stored under a derived name, and a second key of the ConfigMap maps each declared
name to its current entry.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..._common.stored import TEXT, Place, pack, unpack
from .config import FILE_KEY, Definition, fingerprint, parse_file, render_file

CURRENT_KEY = "gpuops-fleet.json"
LONGEST_STEM = 54  # so that a derived name still fits in a label value
IN_VALUES = Place(
    "migManager.config.data",
    f"The key {CURRENT_KEY} of migManager.config.data",
    "Restore it in the operator's values; `helm get values --revision` shows what an earlier revision had.",
)


def is_derived_from(entry: str, name: str) -> bool:
    """Return whether `entry` is `name` followed by the hash of a definition."""
    return bool(re.fullmatch(re.escape(name[:LONGEST_STEM]) + "-[0-9a-f]{8}", entry))


def current_entries(data: Mapping[str, str], place: Place = IN_VALUES) -> dict[str, str]:
    """Return the current entry of each config name that was edited while in use, from the ConfigMap's data."""
    text = data.get(CURRENT_KEY)
    return dict(unpack(text, place, {"current": {"*": TEXT}})["current"]) if text else {}


@dataclass(frozen=True)
class Publication:
    """The content of our MIG ConfigMap: the definitions, and the entry that each edited name now stands for."""

    definitions: Mapping[str, Definition] = field(default_factory=dict)
    current: Mapping[str, str] = field(default_factory=dict)  # by each name that was ever edited while in use

    @classmethod
    def read(cls, data: Mapping[str, str]) -> Publication:
        return cls(parse_file(data[FILE_KEY]) if data.get(FILE_KEY) else {}, current_entries(data))

    def as_data(self) -> dict[str, str]:
        pointers = {CURRENT_KEY: pack({"current": self.current})} if self.current else {}
        return {FILE_KEY: render_file(self.definitions), **pointers}

    def declaring(self, declared: Mapping[str, Definition], selected: Collection[str]) -> Publication:
        """Return a copy with the declared definitions.

        Changing a name in `selected` adds an entry under a derived name.
        """
        definitions, current = dict(self.definitions), dict(self.current)
        for name, definition in declared.items():
            if definitions.get(current.get(name, name)) == definition:
                continue
            is_free = name not in selected or definitions.get(name) == definition
            entry = name if is_free else f"{name[:LONGEST_STEM]}-{fingerprint(definition)}"
            definitions[entry] = definition
            if entry != name or name in current:
                current[name] = entry
        return Publication(definitions, current)

    def without_unused(self, selected: Collection[str]) -> Publication:
        """Return a copy without unused derived entries, in which each name that no node selects is up to date."""
        kept = {
            entry: definition
            for entry, definition in self.definitions.items()
            if entry in selected
            or entry in self.current.values()
            or not any(is_derived_from(entry, name) for name in self.current)
        }
        renewed = {name: kept[entry] for name, entry in self.current.items() if name not in selected and entry in kept}
        return Publication({**kept, **renewed}, self.current)
