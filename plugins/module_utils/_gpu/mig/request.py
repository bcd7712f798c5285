"""Resolves the name of a MIG config for one node, and checks that the config can work there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.outcome import Finding, NodeResult, Severity, Status
from ..._common.text import as_sentence, did_you_mean, listed
from ..fleet import GpuNode
from ..labels import MIG_CAPABLE, MIG_CONFIG, PRODUCT, is_discovered, is_inspected
from ..operands import Operand
from .checks import config_warnings, problems
from .config import Definition
from .layout import gives_same_layout, has_selected_layout
from .models import bare_product
from .publishing import is_derived_from
from .sources import current_entry, definitions_for


@dataclass(frozen=True)
class MigRequest:
    """A MIG config that may be applied to a node."""

    name: str
    entry: str  # in the manager's file, and so the label's value
    definition: Definition
    warnings: tuple[Finding, ...] = ()


def has_gpu_labels(node: GpuNode) -> bool:
    return is_discovered(node.node) and MIG_CAPABLE in node.labels


def request_for(node: GpuNode, name: str) -> MigRequest | NodeResult:
    """Return the entry to select on the node, or why there is none.

    While the node has no GPU labels, the entry is returned without being checked against its GPUs.
    """
    operator = node.operator
    if operator is None or not operator.enables(Operand.MIG_MANAGER):
        remedy = "Install the GPU Operator, with migManager.enabled."
        finding = Finding("mig-manager-missing", Severity.ERROR, "migManager", "No MIG manager runs here.", remedy)
        return NodeResult.of(Status.BLOCKED, Code.MIG_UNAVAILABLE, "the cluster has no MIG manager", finding)
    if node.labels.get(MIG_CAPABLE) == "false":
        model = node.labels.get(PRODUCT, node.name)
        return _not_applicable(model, f"This model cannot do MIG, so {name} does not apply to it.")
    try:
        definitions, entry = definitions_for(operator, node.name), current_entry(operator, name)
    except FleetError as error:
        return _invalid(node, str(error).rstrip("."), "Correct the ConfigMap.")
    if entry not in definitions:
        hint = did_you_mean(name, definitions).strip() or f"Define it in mig_configs, or use {listed(definitions, 8)}."
        return _invalid(node, f"its MIG manager knows no config {name}", hint)
    if not node.has_gpu and is_inspected(node.node):
        return _not_applicable(node.name, f"It has no GPU, so MIG config {name} does not apply to it.")
    if not has_gpu_labels(node):
        return MigRequest(name, entry, definitions[entry])
    return _checked(node, name, _entry_for(node, name, entry, definitions), definitions)


def _entry_for(node: GpuNode, name: str, current: str, definitions: Mapping[str, Definition]) -> str:
    """Return the entry for the node. The node keeps its entry if later edits concern only other GPU models."""
    selected = node.labels.get(MIG_CONFIG, "")
    is_earlier = selected in definitions and (selected == name or is_derived_from(selected, name))
    return selected if is_earlier and gives_same_layout(node, definitions[selected], definitions[current]) else current


def _checked(node: GpuNode, name: str, entry: str, definitions: Mapping[str, Definition]) -> MigRequest | NodeResult:
    definition = definitions[entry]
    if node.labels.get(MIG_CONFIG) == entry and node.resources and has_selected_layout(node):
        return MigRequest(name, entry, definition)  # it works, whatever our tables say
    if found := problems(node, definition):
        problem = f"MIG config {name} cannot work: {'; '.join(found)}"
        return _invalid(node, problem, "Correct the config or the selector.")
    if found := config_warnings(node, definition):
        subject = f"MIG config {name} on {bare_product(node.labels.get(PRODUCT, node.name))}"
        remedy = "Compare the config with `nvidia-smi mig -lgip`. The rollout goes ahead, on one node first."
        warning = Finding("mig-unchecked", Severity.WARNING, subject, as_sentence("; ".join(found)), remedy)
        return MigRequest(name, entry, definition, (warning,))
    return MigRequest(name, entry, definition)


def _not_applicable(subject: str, message: str) -> NodeResult:
    """Return the result for a node on which MIG is impossible. It is `ok`, because no work remains there."""
    remedy = "To avoid this note, set mig_config only for a pool of the nodes that can do MIG."
    return NodeResult.noting(Finding("mig-not-applicable", Severity.INFO, subject, message, remedy))


def _invalid(node: GpuNode, problem: str, remedy: str) -> NodeResult:
    finding = Finding("mig-layout-invalid", Severity.ERROR, node.name, as_sentence(problem), remedy)
    return NodeResult.of(Status.BLOCKED, Code.MIG_INVALID, problem, finding)
