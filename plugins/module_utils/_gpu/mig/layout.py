"""Applies a MIG definition to one node: which layout each GPU gets, and which resources prove that it is in place."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from ..._common.errors import InputError
from ..._kube.helm.tree import lookup
from .. import labels
from ..fleet import GpuNode, once_per_node
from ..operands import Operand
from ..sharing.settings import SHARED_SUFFIX, device_kinds, has_old_settings, with_sharing
from ..supply.kinds import has_nvidias_plugin
from ..supply.plugins import REPORT_ALLOWANCE
from .config import Definition, Entry, Profile
from .models import KNOWN_PCI_IDS, Model, label_spelling, model_of
from .sources import definitions_for

MOST_GPUS = 16


@once_per_node
def selected_definition(node: GpuNode) -> Definition | None:
    """Return the definition that the node's `nvidia.com/mig.config` label selects, or None if there is none to read."""
    if node.operator and (name := node.labels.get(labels.MIG_CONFIG)):
        with suppress(InputError):
            return definitions_for(node.operator, node.name).get(name)
    return None


@once_per_node
def gpu_count(node: GpuNode) -> int | None:
    """Return the number of physical GPUs on the node, or None if that is unknown.

    Under the strategy `single` the count label counts MIG devices, so the GPUs are worked out from the selected
    definition.
    """
    count = node.labels.get(labels.COUNT, "")
    if not count.isdigit():
        return None
    if not labels.counts_mig_devices(node.node):
        return int(count)
    profile = node.labels.get(labels.PRODUCT, "").removesuffix(SHARED_SUFFIX).partition("-MIG-")[2]
    definition, devices = selected_definition(node) or (), 0
    for index in range(MOST_GPUS):
        entry = _entry_for(index, definition, model_for(node))
        instances = entry.instances.items() if entry else ()
        devices += sum(n for name, n in instances if profile in ("", label_spelling(name)))
        if devices >= int(count):
            return index + 1 if 0 < devices == int(count) else None
    return None


def expected_resources(node: GpuNode, definition: Definition) -> dict[str, int] | None:
    """Return the resources that the node offers once the definition is in place.

    Return None if that cannot be known, because labels are missing, the definition leaves a GPU unchanged, or the node
    has another device plugin than NVIDIA's.
    """
    count = gpu_count(node)
    if count is None or node.operator is None or not has_nvidias_plugin(node):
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
            resources.update({labels.MIG_RESOURCE + label_spelling(name): n for name, n in whole.items()})
    return with_sharing(node, +resources)


@once_per_node
def has_selected_layout(node: GpuNode) -> bool | None:
    """Return whether the node has the layout that its label selects, or None if that cannot be known.

    The test uses the node's `allocatable` resources, never the MIG manager's `success` state.
    """
    definition = selected_definition(node)
    if definition is None or not labels.is_discovered(node.node) or not has_nvidias_plugin(node):
        return None
    first, sliced = _entry_for(0, definition, model_for(node)), labels.counts_mig_devices(node.node)
    is_single = node.operator is not None and node.operator.mig_strategy == "single"
    # Under `single`, seven whole GPUs and one GPU in seven slices offer the same resources, so the product label must
    # agree too.
    if first and is_single and (sliced != first.enabled or gpu_count(node) is None):
        return False
    expected = expected_resources(node, definition)
    return None if expected is None or has_other_models(node, expected) else expected == node.resources


def has_other_models(node: GpuNode, expected: dict[str, int]) -> bool:
    """Return whether the node offers more whole GPUs than expected because it has GPUs of a second model.

    The labels describe only one of a node's GPU models. A surplus that is a multiple of the labelled count could also
    come from old MIG devices or old replicas. It counts only after the plugin has had time to report its present
    settings and, if the plugin has sharing configs, only if the option `gpus` confirms the number.
    """
    offered, plugin = node.resources, node.pod(Operand.PLUGIN)
    differing = [name for name in {*offered, *expected} if offered.get(name) != expected.get(name)]
    if device_kinds(differing) != [labels.WHOLE_GPU] or len(differing) > 1 or labels.counts_mig_devices(node.node):
        return False
    whole, counted = offered.get(differing[0], 0), expected.get(differing[0], 0)
    replicas = sum(with_sharing(node, {labels.WHOLE_GPU: 1}).values())
    is_labelled_alike = node.labels.get(labels.REPLICAS, str(replicas)) in (str(replicas), "0")
    if whole < counted or whole % replicas or whole > MOST_GPUS * replicas or not is_labelled_alike:
        return False
    if counted and whole % (counted // replicas):
        return True
    may_be_shared = node.operator is not None and bool(lookup(node.operator.spec, "devicePlugin.config.name"))
    if counted and may_be_shared and node.declared_gpus != whole // replicas:
        return False
    is_settled = plugin is None or (plugin.ready and node.now - plugin.ready_changed > REPORT_ALLOWANCE)
    return is_settled and not (plugin and has_old_settings(node, plugin, expected))


def gives_same_layout(node: GpuNode, first: Definition, second: Definition) -> bool:
    """Return whether both definitions give this node the same layout. They may differ for other GPU models."""
    if first == second:
        return True
    layouts = [[e and (e.enabled, e.instances) for e in entries_by_gpu(node, each)] for each in (first, second)]
    return layouts[0] == layouts[1] and any(layouts[0])


def entries_by_gpu(node: GpuNode, definition: Definition) -> list[Entry | None]:
    """Return the entry that applies to each of the node's GPUs.

    An item is None if the definition leaves that GPU unchanged, or if its entry cannot be determined.
    """
    return [_entry_for(index, definition, model_for(node)) for index in range(gpu_count(node) or 1)]


@once_per_node
def model_for(node: GpuNode) -> Model | None:
    return model_of(node.labels.get(labels.PRODUCT, ""))


def suits_model(entry: Entry, model: Model | None) -> bool:
    """Return whether the entry has no device-filter, or a filter that matches the GPU model."""
    wanted = {pci_id.lower().partition(":")[0] for pci_id in entry.pci_ids}
    return not wanted or (model is not None and any(pci_id.lower() in wanted for pci_id in model.pci_ids))


def _is_for_known_models(entry: Entry) -> bool:
    return all(pci_id.lower().partition(":")[0] in KNOWN_PCI_IDS for pci_id in entry.pci_ids)


def _entry_for(index: int, definition: Definition, model: Model | None) -> Entry | None:
    """Return the entry that applies to the GPU with this index.

    Entries are applied in order, so the last match wins.
    """
    for entry in reversed(definition):
        if entry.devices is None or index in entry.devices:
            if suits_model(entry, model):
                return entry
            if model is None and not _is_for_known_models(entry):  # the entry's filter may match this unknown model
                return None
    return None
