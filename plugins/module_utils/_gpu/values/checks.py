"""Mistakes in values that Helm would accept without a word: the chart has no schema."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.errors import InputError
from ..._common.outcome import Finding, Severity
from ..._common.text import near_matches
from ..._kube.objects import Json
from ..tolerations import CHART_DEFAULTS
from .chart_keys import PATHS
from .tree import Path, leaves, lookup

DECISIVE = ("driver.version", "driver.upgradePolicy.autoUpgrade", "mig.strategy")
TREES = ("migManager.config.data", "devicePlugin.config.data", "driver.startupProbe", "driver.resources")
STRATEGIES = ("single", "mixed", "none")


def _known_keys(chart_defaults: Json) -> Json:
    """A tree of keys, with None where anything may follow. The installed chart may be newer than our table."""
    tree: Json = {}
    for path in [*PATHS, *leaves(chart_defaults)]:
        branch: Json | None = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {}) if branch is not None else None
        if branch is not None:
            branch.setdefault(path[-1], None)
    return tree


def _unknown(values: Json, known: Json, prefix: Path = ()) -> Iterator[tuple[Path, list[str]]]:
    for key, value in values.items():
        if key not in known:
            yield (*prefix, str(key)), near_matches(str(key), known, cutoff=0.8)
        elif known[key] and isinstance(value, dict):
            yield from _unknown(value, known[key], (*prefix, key))


def unknown_keys(declared: Json, chart_defaults: Json) -> Iterator[Finding]:
    """A key that is one slip away from a real one is an error; any other may belong to a chart that we do not know."""
    for path, meant in _unknown(declared, _known_keys(chart_defaults)):
        yield Finding(
            "unknown-key",
            Severity.ERROR if meant else Severity.WARNING,
            ".".join(path),
            "The chart does not read this key of the operator's values.",
            f"Did you mean {'.'.join((*path[:-1], meant[0]))}?"
            if meant
            else "Remove it, or move it to where it is read.",
        )


def bad_values(values: Json) -> Iterator[Finding]:
    for section in values:
        version = lookup(values, f"{section}.version")
        if isinstance(version, float):
            message = f"YAML read this version as the number {version}, which drops trailing zeros."
            yield Finding("version-not-string", Severity.ERROR, f"{section}.version", message, "Put it in quotes.")
    strategy = lookup(values, "mig.strategy")
    if strategy is not None and strategy not in STRATEGIES:
        remedy = f"Use one of {', '.join(STRATEGIES)}."
        yield Finding("invalid-value", Severity.ERROR, "mig.strategy", f"{strategy!r} is not a MIG strategy.", remedy)


def hand_patches(live_spec: Json, in_force: Json, declared: Json) -> Iterator[Finding]:
    """Helm does not notice them, and the later steps would carry the patched value to every node."""
    for path in DECISIVE:
        live, wanted = lookup(live_spec, path), lookup(declared, path)
        if None not in (live, wanted) and str(live) not in (str(wanted), str(lookup(in_force, path))):
            message = (
                f"The live ClusterPolicy has {live}, which is neither the release's value nor the declared {wanted}."
            )
            remedy = "Declare the live value, or undo the edit with helm upgrade --reuse-values --force-conflicts."
            yield Finding("policy-drift", Severity.ERROR, path, message, remedy)


def require_shapes(values: Json) -> None:
    for path in [".".join(known[:length]) for known in PATHS for length in range(1, len(known))] + list(TREES):
        if not isinstance(lookup(values, path), (dict, type(None))):
            raise InputError(f"The operator's values: {path} must be a mapping.")
    for path in CHART_DEFAULTS:
        entries = lookup(values, path) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"The operator's values: {path} must be a list of mappings with key, operator and effect.")
