"""Computes the Helm values that publish the declared MIG configs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...._common.documents import dump
from ...._common.errors import InputError, located
from ...._kube.helm.tree import lookup, merge, nested
from ...._kube.objects import Json
from ...fleet import Fleet, GpuNode
from ...labels import MIG_CONFIG, MIG_DISABLED
from ...mig.config import FILE_KEY, Definition
from ...mig.layout import gives_same_layout, model_for
from ...mig.models import Model
from ...mig.publishing import Publication
from ...mig.sources import OUR_CONFIG_MAP, STOCK_CONFIG_MAP, custom_config_map, definitions_for, stock_definition
from ..chart.policy import EMBEDDED_FILES


def embedded_as_text(values: Json) -> Json:
    """Return the values with each embedded config that was written as a mapping turned into YAML text.

    A ConfigMap holds only text, but a config is easier to write as a mapping.
    """
    files = {path: data for path in EMBEDDED_FILES if isinstance(data := lookup(values, path), dict)}
    as_text = (
        nested(path, {key: dump(item)}) for path in files for key, item in files[path].items() if isinstance(item, dict)
    )
    return merge(values, *as_text)


def published(effective: Json) -> Publication:
    """Return the content of the MIG ConfigMap that these values create."""
    config = lookup(effective, "migManager.config") or {}
    data = config.get("data") if config.get("create") else None
    with located(f"migManager.config.data.{FILE_KEY}"):
        return Publication.read({key: str(text) for key, text in (data or {}).items() if text})


def mig_values(
    in_force: Json, effective: Json, declared: Mapping[str, Definition], wanted: Iterable[str], fleet: Fleet, tidy: bool
) -> Json:
    """Return the values that publish the declared MIG definitions, or nothing if they are already published.

    A custom file replaces the stock file on every node, so each stock config that is in use is copied into it.

    `tidy` removes unused derived entries. That alone is no reason for a Helm upgrade, because the run after an edit
    would then have work to do, so it is done along with the next upgrade.
    """
    config = lookup(effective, "migManager.config") or {}
    custom = None if config.get("name") == STOCK_CONFIG_MAP else config.get("name")
    if custom and not config.get("create"):
        raise InputError(
            f"mig_configs: the MIG manager reads the ConfigMap {custom}, which the chart does not create; "
            "define the configs there, or set migManager.config.name to an empty string."
        )
    nodes = [fleet.gpu_node(name) for name, node in fleet.nodes.items() if MIG_CONFIG in node.labels]
    selected = {node.labels[MIG_CONFIG] for node in nodes}
    before, given = published(in_force), published(effective)
    stock = {
        name: found
        for name in sorted({MIG_DISABLED, *wanted, *selected})
        if (found := _stock_with_generated(name, fleet, nodes))
    }
    kept = {name: before.definitions[name] for name in declared if name in selected and name in before.definitions}
    known = Publication(
        {**stock, **before.definitions, **given.definitions, **kept}, {**before.current, **given.current}
    )
    # Before the operator is installed no MIG manager runs, so a config that a label selects may still change.
    after = known.declaring(declared, selected if fleet.operator else ())
    after = after.without_unused(selected) if tidy else after
    if after == given:
        return {}
    return nested("migManager.config", {"create": True, "name": custom or OUR_CONFIG_MAP, "data": after.as_data()})


def _stock_with_generated(name: str, fleet: Fleet, nodes: Sequence[GpuNode]) -> Definition | None:
    """Return the stock definition of this name, extended with those that the nodes' MIG managers have generated.

    A manager that generates its configs from the hardware may know a name, or a GPU model, that the stock file lacks.
    """
    stock = stock_definition(fleet.operator, name)
    if fleet.operator is None or custom_config_map(fleet.operator):
        return stock
    for node in nodes:
        own = definitions_for(fleet.operator, node.name).get(name)
        if own and not (stock and (node.labels[MIG_CONFIG] != name or gives_same_layout(node, stock, own))):
            stock = _overridden_for(model_for(node), stock or (), own)
    return stock


def _overridden_for(model: Model | None, stock: Definition, own: Definition) -> Definition:
    """Return a definition that gives this GPU model the entries of `own`, and other models those of `stock`.

    The last entry that matches a GPU wins. An unknown model has no PCI id to filter on, so its entries go first.
    """
    if model is None:
        return (*own, *(entry for entry in stock if entry.pci_ids))
    added = [replace(entry, pci_ids=entry.pci_ids or model.pci_ids) for entry in own]
    return (*(entry for entry in stock if entry not in added), *added)
