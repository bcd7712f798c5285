"""The two lists of tolerations that reach GPU nodes. Each replaces its default, and both must let pods on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._kube.objects import Json
from ...._kube.taints import Taint, is_tolerated
from ...tolerations import GPU_TOLERATION
from ..additions import toleration_lists, toleration_values
from ..tree import lookup, nested


def untolerated(values: Json, taints: Sequence[Taint], severity: Severity) -> Iterator[Finding]:
    fixed = toleration_values(values, taints)
    for path, tolerations in toleration_lists(values).items():
        if lacking := sorted({str(taint) for taint in taints if not is_tolerated(taint, tolerations)}):
            message, fix = f"It does not tolerate {listed(lacking)}.", nested(path, lookup(fixed, path))
            yield Finding(
                "toleration-missing", severity, path, message, "Apply fix_values; release_values has them.", fix
            )


def lopsided(values: Json) -> Iterator[Finding]:
    """A key that one list tolerates is a taint that GPU nodes have. Only NFD belongs on the control plane."""
    lists = toleration_lists(values)
    everywhere = [GPU_TOLERATION, *(entry for tolerations in lists.values() for entry in tolerations)]
    wanted = [entry for entry in everywhere if not str(entry.get("key") or "node-role.").startswith("node-role.")]
    for path, tolerations in lists.items():
        keys = {entry.get("key") or None for entry in tolerations}
        lacking = {entry["key"]: entry for entry in reversed(wanted) if keys.isdisjoint({entry["key"], None})}
        if lacking:
            message = f"It lacks {listed(sorted(lacking))}, which the chart's default or the other list tolerates."
            fix = nested(path, [*tolerations, *lacking.values()])
            yield Finding("toleration-missing", Severity.WARNING, path, message, "Apply fix_values, or set fix.", fix)
