"""Chooses the custom MIG definitions that the exported pools use, and writes them in their shortest form."""

from __future__ import annotations

from collections.abc import Mapping

from ..._common.errors import FleetError
from ..._common.text import listed
from ..._gpu.fleet import Fleet
from ..._gpu.mig.config import FILE_KEY, Definition
from ..._gpu.mig.layout import gives_same_layout
from ..._gpu.mig.sources import current_entry, custom_config_map, definitions_for, stock_definition
from ..._gpu.operator import Operator
from ..._gpu.values.additions.mig import mig_values
from ..._kube.objects import Json
from .model import FleetFile

# A mapping with one of these keys would be read as a manifest, or as a file.
AMBIGUOUS_NAMES = {"kind", "migManager", "mig-configs", FILE_KEY}


def declare_definitions(file: FleetFile, fleet: Fleet, values: Json | None) -> None:
    """Declare the custom definitions in use, if that publishes nothing. `values` is None unless we may apply them."""
    source = custom_config_map(fleet.operator) if fleet.operator else None
    if not (fleet.operator and source and (used := _custom(file, fleet.operator))):
        return
    wanted = [pool.options["mig_config"] for pool in file.pools if "mig_config" in pool.options]
    if values is not None and _is_published(used, wanted, fleet, values):
        written = {name: _written(definition) for name, definition in sorted(used.items())}
        file.mig_configs = {"mig-configs": written} if AMBIGUOUS_NAMES & written.keys() else written
    else:
        file.mig_notes.append(f"These MIG configs stay defined in the ConfigMap {source}: {listed(sorted(used))}.")


def _custom(file: FleetFile, operator: Operator) -> dict[str, Definition]:
    """Return the definitions in use that give some node another layout than NVIDIA's of that name would."""
    used = {}
    for pool in file.pools:
        if name := pool.options.get("mig_config"):
            own = definitions_for(operator, pool.members[0].name)[current_entry(operator, name)]
            stock = stock_definition(operator, name)
            if stock is None or not all(gives_same_layout(node, stock, own) for node in pool.members):
                used[name] = own
    return used


def _is_published(used: Mapping[str, Definition], wanted: list[str], fleet: Fleet, values: Json) -> bool:
    try:
        return not mig_values(values, values, used, wanted, fleet, tidy=False)
    except FleetError:  # someone else keeps the ConfigMap, or it cannot be read
        return False


def _written(definition: Definition) -> Json | list[Json]:
    first = definition[0]
    is_plain = len(definition) == 1 and first.instances and first.devices is None and not first.pci_ids
    return dict(first.instances) if is_plain else [entry.to_file() for entry in definition]
