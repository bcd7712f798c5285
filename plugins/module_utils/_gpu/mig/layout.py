"""What a definition means on one node: whether it can work, and which resources prove that it is in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from ..._common.errors import InputError
from ..._common.text import listed, pairs
from .. import labels
from ..fleet import GpuNode
from ..sharing import with_sharing
from .config import PROFILE, Definition, Entry
from .models import Model, can_place, model_of
from .sources import definitions_for


def selected_definition(node: GpuNode) -> Definition | None:
    if node.operator and (name := node.labels.get(labels.MIG_CONFIG)):
        with suppress(InputError):
            return definitions_for(node.operator, node.name).get(name)
    return None


def gpu_count(node: GpuNode) -> int | None:
    """Physical GPUs. Under `single` the label counts MIG devices, which only the selected definition can undo."""
    count = node.labels.get(labels.COUNT, "")
    _, sliced, profile = node.labels.get(labels.PRODUCT, "").removesuffix("-SHARED").partition("-MIG-")
    if not count.isdigit() or not sliced:
        return int(count) if count.isdigit() else None
    first = _entry_for(0, selected_definition(node) or (), _model(node))
    each = next((n for name, n in first.instances.items() if _resource_suffix(name) == profile), 0) if first else 0
    return int(count) // each if each and int(count) and int(count) % each == 0 else None


def expected_resources(node: GpuNode, definition: Definition) -> dict[str, int] | None:
    """None where that cannot be known: labels are missing, or the definition leaves a GPU as it finds it."""
    count = gpu_count(node)
    if count is None or node.operator is None:
        return None
    strategy = node.operator.mig_strategy
    resources: Counter[str] = Counter()
    for index in range(count):
        entry = _entry_for(index, definition, _model(node))
        if entry is None:
            return None
        if not entry.enabled or strategy == "none":
            resources[labels.WHOLE_GPU] += 1
        elif strategy == "single":
            resources[labels.WHOLE_GPU] += sum(entry.instances.values())
        else:
            whole = {name: n for name, n in entry.instances.items() if not _is_partial(name)}
            resources.update({labels.MIG_RESOURCE + _resource_suffix(name): n for name, n in whole.items()})
    return with_sharing(node, +resources)


def has_selected_layout(node: GpuNode) -> bool | None:
    """By `allocatable`, never by the manager's `success`. None where that cannot be known."""
    definition = selected_definition(node)
    if definition is None or labels.PRODUCT not in node.labels:
        return None
    first, sliced = _entry_for(0, definition, _model(node)), "-MIG-" in node.labels[labels.PRODUCT]
    is_single = node.operator is not None and node.operator.mig_strategy == "single"
    # Seven whole GPUs and one GPU in seven slices then offer the same resource, so the product must agree too.
    if first and is_single and (sliced != first.enabled or gpu_count(node) is None):
        return False
    expected = expected_resources(node, definition)
    return None if expected is None else expected == node.resources


def lays_out_alike(node: GpuNode, first: Definition, second: Definition) -> bool:
    """On this node, as far as can be told. The definitions may differ for other models."""
    entries = [
        [_entry_for(index, each, _model(node)) for each in (first, second)] for index in range(gpu_count(node) or 1)
    ]
    return all((a.enabled, a.instances) == (b.enabled, b.instances) for a, b in entries if a and b)


def problems(node: GpuNode, definition: Definition) -> Iterator[str]:
    """Why the definition cannot work here. The manager checks none of this, and may even report success."""
    model, count = _model(node), gpu_count(node)
    product = node.labels.get(labels.PRODUCT, "this GPU")
    relevant = [entry for entry in definition if _suits(entry, model)]
    if model and not relevant:
        yield f"no entry's device-filter matches {product} ({listed(model.pci_ids)})"
    for entry in relevant:
        if count and entry.devices and min(entry.devices) >= count:
            yield f"it names GPU {min(entry.devices)}, and the node has {count}"
        if model:
            yield from _misfits(entry, model, product)
    strategy = node.operator.mig_strategy if node.operator else "single"
    used = filter(None, (_entry_for(index, definition, model) for index in range(count or 1)))
    kinds = {profile for entry in used for profile in entry.instances or ["empty" if entry.enabled else "whole"]}
    if strategy == "none" and kinds - {"whole"}:
        yield "mig.strategy is none, so its devices would not be offered; set mig.strategy to mixed or single"
    if strategy == "single" and (len(kinds) > 1 or "empty" in kinds):
        yield "mig.strategy is single, which needs one profile on all GPUs; set mig.strategy to mixed"


def _misfits(entry: Entry, model: Model, product: str) -> Iterator[str]:
    shapes = []
    for profile, count in entry.instances.items():
        parts = PROFILE.fullmatch(profile)
        if not parts or parts["base"] not in model.shapes:
            yield f"{product} has no profile {profile}, only {', '.join(model.shapes)}"
            return
        # Partial compute instances share a GPU instance.
        instances = -(-count * int(parts["compute"] or parts["slices"]) // int(parts["slices"]))
        shapes += [model.shapes[parts["base"]]] * min(instances, 8)
    if not can_place(sorted(shapes, key=lambda shape: -shape.slots)):
        yield f"{pairs(entry.instances)} does not fit on one {product}"


def _model(node: GpuNode) -> Model | None:
    return model_of(node.labels.get(labels.PRODUCT, ""))


def _suits(entry: Entry, model: Model | None) -> bool:
    wanted = {pci_id.lower().partition(":")[0] for pci_id in entry.pci_ids}
    return not wanted or (model is not None and any(pci_id.lower() in wanted for pci_id in model.pci_ids))


def _entry_for(index: int, definition: Definition, model: Model | None) -> Entry | None:
    """Entries are applied in order, so the last one that covers a GPU wins."""
    covering = [e for e in definition if _suits(e, model) and (e.devices is None or index in e.devices)]
    return covering[-1] if covering else None


def _is_partial(profile: str) -> bool:
    parts = PROFILE.fullmatch(profile)
    return bool(parts and parts["compute"] not in (None, parts["slices"]))


def _resource_suffix(profile: str) -> str:
    return (profile if _is_partial(profile) else profile.split("c.")[-1]).replace("+", ".")
