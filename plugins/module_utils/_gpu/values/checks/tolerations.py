"""Checks the operands' and the NFD worker's tolerations.

Each list replaces the chart's default, and both lists must tolerate the taints of GPU nodes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...._common.outcome import Finding, Severity
from ...._common.text import as_text, listed
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ...._kube.taints import Taint, is_tolerated
from ...labels import WHOLE_GPU
from ...placement.tolerations import GPU_TOLERATION
from ..additions.tolerations import toleration_lists, toleration_values
from .fixes import APPLY_FIX


def untolerated(values: Json, taints: Sequence[Taint], severity: Severity) -> Iterator[Finding]:
    """Yield a finding for each of the two lists that does not tolerate all of the taints."""
    fixed = toleration_values(values, taints)
    for path, tolerations in toleration_lists(values).items():
        if lacking := sorted({str(taint) for taint in taints if not is_tolerated(taint, tolerations)}):
            message, fix = f"It does not tolerate {listed(lacking)}.", nested(path, lookup(fixed, path))
            yield Finding(
                "toleration-missing", severity, path, message, "Apply fix_values; release_values has them.", fix
            )


def uneven_tolerations(values: Json) -> Iterator[Finding]:
    """Yield a warning for each list that lacks the default GPU toleration, or a toleration that the other list has.

    A key that one list tolerates is assumed to be a taint of the GPU nodes. `node-role.` keys are exempt, because only
    NFD should run on the control plane.
    """
    lists = toleration_lists(values)
    entries = [entry for tolerations in lists.values() for entry in tolerations if entry.get("key")]
    wanted = [entry for entry in entries if not str(entry["key"]).startswith("node-role.")]
    for path, tolerations in lists.items():
        lacking = [] if any(entry.get("key") in (None, "", WHOLE_GPU) for entry in tolerations) else [GPU_TOLERATION]
        for entry in wanted:
            taint = Taint(str(entry["key"]), entry.get("effect") or "NoSchedule", as_text(entry.get("value")))
            if entry not in tolerations and not is_tolerated(taint, [*tolerations, *lacking]):
                lacking.append(entry)
        if lacking:
            keys = listed(dict.fromkeys(entry["key"] for entry in lacking))
            message = f"It lacks {keys}, which the chart's default or the other list of tolerations has."
            fix = nested(path, [*tolerations, *lacking])
            yield Finding("toleration-missing", Severity.WARNING, path, message, APPLY_FIX, fix)
