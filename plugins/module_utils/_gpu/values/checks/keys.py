"""Finds keys that the chart does not read. The chart has no schema, so Helm accepts such keys silently."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...._common.outcome import Finding, Severity
from ...._common.secrets import redact
from ...._common.sizes import MOST_DEPTH
from ...._common.text import near_matches
from ...._kube.helm.tree import Path, at, leaves, lookup, nested_at, without
from ...._kube.objects import Json
from ...placement.tolerations import NFD_LIST, OPERAND_LIST
from ..chart.keys import CHART_NAME, NFD, PATHS
from ..chart.policy import POLICY_ONLY
from ..chart.versions import NEWEST, OBSOLETE, OLDEST, READ_FROM, STOCK_VALUES, Version, named

COMMON_MISTAKES = {
    f"{NFD}.enabled": "nfd.enabled",
    f"{NFD}.tolerations": NFD_LIST,
    "nfd.tolerations": NFD_LIST,
    "driver.useNvidiaDriverCRD": "driver.nvidiaDriverCRD.enabled",
    "driver.nodeSelector": "the label nvidia.com/gpu.deploy.driver=false on the other nodes",
}
CRASHING = ("driver.livenessProbe", "driver.readinessProbe")
MOST_UNKNOWN = 200  # a limit, because searching for the key that was meant takes time


def key_findings(declared: Json, chart_defaults: Json, version: Version, for_policy: bool = False) -> Iterator[Finding]:
    """Yield a finding for each key that has no effect, or a harmful one.

    `for_policy` says that the values go straight into a ClusterPolicy, without a chart.
    """
    yield from _unknown_findings(without(declared, *POLICY_ONLY) if for_policy else declared, chart_defaults, version)
    if not for_policy:
        yield from _version_findings(declared, chart_defaults, version)
    for subject in CRASHING:
        if lookup(declared, subject):
            message = "The driver's container has no such probe, and the operator crashes when it tries to set it."
            yield Finding(
                "key-crashes-operator", Severity.ERROR, subject, message, "Remove it; see driver.startupProbe."
            )


def _unknown_findings(declared: Json, chart_defaults: Json, version: Version) -> Iterator[Finding]:
    """Yield a finding for each key that the chart does not know.

    A probable typo of a real key is an error, unless our table of keys does not cover this chart version.
    """
    is_known_chart, known = OLDEST <= version <= NEWEST, _known_keys(chart_defaults)
    for count, (path, typo_of) in enumerate(_unknown(declared, known)):
        subject = redact(".".join(path), path[-1])  # a typo can turn `name=secret` into a key
        if count == MOST_UNKNOWN:
            message = f"More than {MOST_UNKNOWN} keys are unknown to the chart, and the rest were not checked."
            yield Finding("unknown-key", Severity.ERROR, "values", message, "Check that these are this chart's values.")
            return
        if dotted := _dotted_finding(declared, path, subject, known):
            yield dotted
        elif subject not in OBSOLETE:
            meant = COMMON_MISTAKES.get(subject) or typo_of or _misplaced(path)
            is_typo = meant is not None and meant == typo_of
            message = "The chart does not read this key" + ("." if is_known_chart else f", as of {named(NEWEST)}.")
            remedy = f"Did you mean {meant}?" if meant else "Remove it, or move it to where it is read."
            if is_known_chart:
                severity = Severity.ERROR if is_typo else Severity.WARNING
            else:
                severity = Severity.WARNING if is_typo else Severity.INFO
            yield Finding("unknown-key", severity, subject, message, remedy)


def _dotted_finding(declared: Json, path: Path, subject: str, known: Json) -> Finding | None:
    """Return an error if the key is a dotted path as `--set` takes it. In a file, Helm treats that as a single key."""
    first, *rest = re.split(r"[.\[]", path[-1].removeprefix(f"{CHART_NAME}."))
    if first not in at(known, path[:-1]) or first == path[-1]:
        return None
    is_plain = all(part.replace("-", "_").isidentifier() for part in rest) and len(rest) < MOST_DEPTH
    fix = nested_at((*path[:-1], first, *rest), at(declared, path)) if is_plain else None
    message = (
        "Dots and indexes in a key work only with --set. In a file Helm takes this for one key, which nothing reads."
    )
    example = f"{first}: {{{rest[0]}: ...}}" if is_plain and rest else f"{first}: ..."
    return Finding("unknown-key", Severity.ERROR, subject, message, f"Nest the keys, as in `{example}`.", fix)


def _version_findings(declared: Json, chart_defaults: Json, version: Version) -> Iterator[Finding]:
    for subject, since in READ_FROM.items():
        if version < since and lookup(declared, subject) not in (None, lookup(chart_defaults, subject), "", [], {}):
            message = f"The chart reads this key from {named(since)}, and this is {named(version)}."
            yield Finding("unknown-key", Severity.WARNING, subject, message, "Remove it, or set a newer chart_version.")
    for subject, (since, remedy) in OBSOLETE.items():
        is_stock = version < NEWEST or subject == "devicePlugin.mps"
        unset: tuple[object, ...] = (None, {}, *([STOCK_VALUES.get(subject)] if is_stock else []))
        if version >= since and lookup(declared, subject) not in unset:
            yield Finding(
                "obsolete-key", Severity.WARNING, subject, f"Chart {named(version)} ignores this key.", remedy
            )


def _known_keys(chart_defaults: Json) -> Json:
    """Return the known keys as a tree, with None where any key may follow.

    The installed chart's defaults are included, because that chart may be newer than our table.
    """
    tree: Json = {}
    for path in [*PATHS, *leaves(chart_defaults)]:
        branch: Json | None = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {}) if branch is not None else None
        if branch is not None:
            branch.setdefault(path[-1], None)
    return tree


def _unknown(values: Json, known: Json, prefix: Path = ()) -> Iterator[tuple[Path, str | None]]:
    """Yield the path of each unknown key, with the known path that it may be a typo of."""
    for key, value in values.items():
        if key not in known:
            near = near_matches(str(key), known, cutoff=0.8)
            yield (*prefix, str(key)), ".".join((*prefix, near[0])) if near else None
        elif known[key] and isinstance(value, dict):
            yield from _unknown(value, known[key], (*prefix, key))


def _misplaced(path: Path) -> str | None:
    """Return the one known path that has this key, preferring the key's own section, or None if it is ambiguous."""
    if path[-1] == "tolerations":
        return OPERAND_LIST
    places = {known[: known.index(path[-1]) + 1] for known in PATHS if path[-1] in known}
    section = NFD if path[0] == "nfd" else path[0]
    nearest = {place for place in places if place[0] == section} or places
    return ".".join(nearest.pop()) if len(nearest) == 1 else None
