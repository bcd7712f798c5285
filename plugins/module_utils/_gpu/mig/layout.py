"""Applies a MIG definition to one node: which layout each GPU gets, and which resources prove that it is in place."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from ..._common.errors import InputError
from .. import labels
from ..fleet import GpuNode
from ..sharing import with_sharing
from .config import Definition, Entry, Profile
from .models import KNOWN_PCI_IDS, Model, model_of
from .sources import definitions_for

MOST_GPUS = 16


def selected_definition(node: GpuNode) -> Definition | None:
    """Return the definition that the node's `nvidia.com/mig.config` label selects, or None if there is none to read."""
    if node.operator and (name := node.labels.get(labels.MIG_CONFIG)):
        with suppress(InputError):
            return definitions_for(node.operator, node.name).get(name)
    return None


def gpu_count(node: GpuNode) -> int | None:
    """Return the number of physical GPUs on the node, or None if that is unknown.

    Under the strategy `single` the count label counts MIG devices, so the GPUs are worked out from the selected
    definition.
    """
    count = node.labels.get(labels.COUNT, "")
    _, sliced, profile = node.labels.get(labels.PRODUCT, "").removesuffix("-SHARED").partition("-MIG-")
    if not count.isdigit() or not sliced:
        return int(count) if count.isdigit() else None
    definition, devices = selected_definition(node) or (), 0
    for index in range(MOST_GPUS):
        entry = _entry_for(index, definition, model_for(node))
        devices += sum(n for name, n in entry.instances.items() if _resource_suffix(name) == profile) if entry else 0
        if devices >= int(count):
            return index + 1 if 0 < devices == int(count) else None
    return None


def expected_resources(node: GpuNode, definition: Definition) -> dict[str, int] | None:
    """Return the resources that the node offers once the definition is in place.

    Return None if that cannot be known, because labels are missing or the definition leaves a GPU unchanged.
    """
    count = gpu_count(node)
    if count is None or node.operator is None:
        return None
    strategy = node.operator.mig_strategy
    resources: Counter[str] = Counter()
    for index in range(count):
        entry = _entry_for(index, definition, model_for(node))
        if entry is None:
            return None
        if not entry.enabled or strategy == "none":
            resources[labels.WHOLE_GPU] += 1
        elif strategy == "single":
            resources[labels.WHOLE_GPU] += sum(entry.instances.values())
        else:
            whole = {name: n for name, n in entry.instances.items() if not Profile.parse(name).is_partial}
            resources.update({labels.MIG_RESOURCE + _resource_suffix(name): n for name, n in whole.items()})
    return with_sharing(node, +resources)


def has_selected_layout(node: GpuNode) -> bool | None:
    """Return whether the node has the layout that its label selects, or None if that cannot be known.

    The test uses the node's `allocatable` resources, never the MIG manager's `success` state.
    """
    definition = selected_definition(node)
    if definition is None or labels.PRODUCT not in node.labels:
        return None
    first, sliced = _entry_for(0, definition, model_for(node)), "-MIG-" in node.labels[labels.PRODUCT]
    is_single = node.operator is not None and node.operator.mig_strategy == "single"
    # Under `single`, seven whole GPUs and one GPU in seven slices offer the same resources, so the product label must
    # agree too.
    if first and is_single and (sliced != first.enabled or gpu_count(node) is None):
        return False
    expected = expected_resources(node, definition)
    return None if expected is None else expected == node.resources


def gives_same_layout(node: GpuNode, first: Definition, second: Definition) -> bool:
    """Return whether both definitions give this node the same layout. They may differ for other GPU models."""
    layouts = [[e and (e.enabled, e.instances) for e in entries_by_gpu(node, each)] for each in (first, second)]
    return first == second or (layouts[0] == layouts[1] and any(layouts[0]))


def entries_by_gpu(node: GpuNode, definition: Definition) -> list[Entry | None]:
    """Return the entry that applies to each of the node's GPUs.

    An item is None if the definition leaves that GPU unchanged, or if its entry cannot be determined.
    """
    return [_entry_for(index, definition, model_for(node)) for index in range(gpu_count(node) or 1)]


def model_for(node: GpuNode) -> Model | None:
    return model_of(node.labels.get(labels.PRODUCT, ""))


def suits_model(entry: Entry, model: Model | None) -> bool:
    """Return whether the entry has no device-filter, or a filter that matches the GPU model."""
    wanted = {pci_id.lower().partition(":")[0] for pci_id in entry.pci_ids}
    return not wanted or (model is not None and any(pci_id.lower() in wanted for pci_id in model.pci_ids))


def is_for_known_models(entry: Entry) -> bool:
    return all(pci_id.lower().partition(":")[0] in KNOWN_PCI_IDS for pci_id in entry.pci_ids)


def _entry_for(index: int, definition: Definition, model: Model | None) -> Entry | None:
    """Return the entry that applies to the GPU with this index.

    Entries are applied in order, so the last match wins.
    """
    for entry in reversed(definition):
        if entry.devices is None or index in entry.devices:
            if suits_model(entry, model):
                return entry
            if model is None and not is_for_known_models(entry):  # the entry's filter may match this unknown model
                return None
    return None


def _resource_suffix(profile: str) -> str:
    return profile.replace("+", ".")
