"""Finds what new values would do to the MIG layouts that nodes have now.

Such an effect happens at once on all nodes, with no drain and regardless of max_unavailable.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...fleet import Fleet, GpuNode
from ...labels import MIG_CAPABLE, MIG_CONFIG
from ...mig.checks import problems
from ...mig.layout import entries_by_gpu, expected_resources, gives_same_layout, selected_definition

RENAMED = "renamed"
REDEFINED = "a restarting MIG manager would then change their GPUs without a drain"


def mig_findings(before: Fleet, after: Fleet) -> Iterator[Finding]:
    affected: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, node in before.nodes.items():
        if node.labels.get(MIG_CAPABLE) != "false" and (effect := _effect(before.gpu_node(name), after.gpu_node(name))):
            affected[node.labels[MIG_CONFIG], effect].append(name)
    for (config, effect), names in affected.items():
        subject, users = f"MIG config {config}", f"It is in use on {listed(names)}"
        if effect == RENAMED:
            message = f"{users}, whose resources these values rename or recount."
            yield Finding("resources-change", Severity.WARNING, subject, message, "Update the pods that ask for them.")
        else:
            remedy = "Declare layouts in mig_configs, which moves nodes after a drain, and move these nodes first."
            yield Finding("mig-config-in-use", Severity.ERROR, subject, f"{users}, and {effect}.", remedy)


def _effect(before: GpuNode, after: GpuNode) -> str | None:
    """Return what the new values do to the node's MIG config, RENAMED if only its resources change, or None."""
    old, new = selected_definition(before), selected_definition(after)
    if old is None:
        return None
    if new is None:
        return "these values drop its definition"
    if any(entries_by_gpu(before, old)) and not gives_same_layout(before, old, new):
        return f"these values redefine it; {REDEFINED}"
    if not problems(before, old) and (found := problems(after, new)):
        return f"under these values it cannot work: {found[0]}"
    resources = expected_resources(before, old), expected_resources(after, new)
    return RENAMED if None not in resources and resources[0] != resources[1] else None
