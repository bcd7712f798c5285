"""Checks the file of MIG configs that the values embed or name."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ...._common.errors import InputError
from ...._common.outcome import Finding, Severity
from ...._kube.helm.tree import lookup
from ...._kube.objects import Json
from ...labels import MIG_DISABLED
from ...mig.checks import clash_with_strategy
from ...mig.config import FILE_KEY, Definition, parse_file
from ...mig.sources import STOCK_CONFIG_MAP, stock_definition
from .config_maps import ConfigMaps, config_map_problem, files_of

MIG = "migManager.config"


def mig_file_findings(values: Json, config_maps: ConfigMaps | None, wanted: Collection[str]) -> Iterator[Finding]:
    """Yield the findings about a custom file of MIG configs. `wanted` names the configs that nodes are to use."""
    config = lookup(values, MIG) or {}
    if lookup(values, "migManager.enabled") is False or config.get("name") == STOCK_CONFIG_MAP:
        return
    if problem := config_map_problem(config, config_maps):
        yield problem.finding("mig-layout-invalid", MIG)
    if not (files := files_of(config, config_maps)):
        return
    try:
        definitions = parse_file(files.get(FILE_KEY) or "")
    except InputError as error:
        message = f"The MIG manager cannot read {FILE_KEY} of {config['name']}: {error}"
        yield Finding("mig-layout-invalid", Severity.ERROR, f"{MIG}.data", message, "Correct it.")
        return
    if config.get("default", MIG_DISABLED) and MIG_DISABLED not in definitions:
        message = "It lacks all-disabled, which the operator selects on every new node."
        yield Finding("mig-layout-invalid", Severity.WARNING, f"{MIG}.data", message, "Define it.")
    for name, definition in definitions.items():
        clash = _clash(definition, lookup(values, "mig.strategy") or "single")
        if clash and (name in wanted or not stock_definition(None, name)):
            severity = Severity.ERROR if name in wanted and config_maps is None else Severity.WARNING
            message, remedy = f"It cannot be used: {clash}.", "Correct that config, or mig.strategy."
            yield Finding("mig-layout-invalid", severity, f"{MIG}.data ({name})", message, remedy)


def _clash(definition: Definition, strategy: str) -> str | None:
    """Return why the definition cannot be used with this `mig.strategy`, or None if it can.

    Each model's entries are checked separately, because one file serves several models.
    """
    filters = dict.fromkeys(entry.pci_ids for entry in definition)
    by_model = ([entry for entry in definition if entry.pci_ids == pci_ids] for pci_ids in filters)
    return next(filter(None, (clash_with_strategy(strategy, entries) for entries in by_model)), None)
