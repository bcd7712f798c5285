"""Finds how the operator's live objects differ from what Helm wrote. Helm itself notices only when an upgrade fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..._common.documents import load_mapping
from ..._common.outcome import Finding, Severity
from ..._common.splicing import is_same
from ..._common.text import as_text, listed
from ..._kube.helm.releases import Release
from ..._kube.helm.tree import Path, at, differing_leaves, leaves, lookup, merge, nested, nested_at, pruned, without
from ..._kube.objects import Document, Json
from ..operands import DEFAULT_DRIVER
from ..operator import DRIVER_FIELDS, Operator, settings_of
from .chart.policy import as_spec, as_values, chart_path

# The later steps of a converge use the live value of these settings, and would roll it out to every node.
DECISIVE = (("driver", "version"), ("driver", "upgradePolicy", "autoUpgrade"), ("mig", "strategy"))
RELABELINGS = ("dcgmExporter.serviceMonitor.relabelings", "operator.metrics.serviceMonitor.relabelings")
UNDO = "Declare the live value, or set force_conflicts to put the release's back."


@dataclass(frozen=True)
class Drift:
    """The differences between the operator's live settings and those that its Helm release rendered."""

    live: Json = field(default_factory=dict)
    changed: list[Path] = field(default_factory=list)  # Helm wrote another value than the live one
    dropped: list[Path] = field(default_factory=list)  # Helm wrote a value, and the live object has none
    # the field manager of each field that someone else has written
    editors: dict[Path, str] = field(default_factory=dict)
    is_server_side: bool = False  # Helm reports conflicts only with server-side apply
    policy_kind: str = "ClusterPolicy"
    has_default_driver: bool = False

    @classmethod
    def between(cls, release: Release, operator: Operator) -> Drift:
        if (policy := operator.policy) is None:
            return cls()
        kind, default = policy.body.get("kind", "ClusterPolicy"), operator.default_driver
        written, live, writers = _written(release, operator), operator.spec, list(policy.writers)
        if default and _rendered(release, "NVIDIADriver", DEFAULT_DRIVER):
            writers += [replace(each, spec=settings_of({}, {"spec": each.spec})) for each in default.writers]
        different = differing_fields(written, live)
        editors = {
            path: writer.manager
            for writer in writers
            if writer.manager != "helm" or (writer.operation != "Apply" and _uses_server_side_apply(policy))
            for path in leaves(writer.spec)
            if at(live, path) is not None and not isinstance(at(live, path), dict)
        }
        changed = [path for path in different if at(live, path) is not None]
        dropped = [path for path in different if at(live, path) is None]
        return cls(live, changed, dropped, editors, _uses_server_side_apply(policy), kind, default is not None)

    def holder_of(self, path: Path) -> str:
        """Return the kind of the object that holds this setting."""
        is_in_driver = self.has_default_driver and path[0] == "driver" and path[1] in DRIVER_FIELDS
        return "NVIDIADriver" if is_in_driver else self.policy_kind

    def applied_to(self, values: Json) -> Json:
        """Return the release's values as the live objects have them."""
        edits = as_values(merge(*(nested_at(path, at(self.live, path)) for path in self.changed)))
        return merge(without(values, *map(chart_path, self.dropped)), edits)

    def conflicts(self, in_force: Json, to_be: Json) -> list[Path]:
        """Return the fields on which an upgrade to the values `to_be` would fail with a conflict."""
        before, after = as_spec(in_force), as_spec(to_be)
        return [
            path
            for path in (self.editors if self.is_server_side else ())
            if not _is_like(at(after, path), at(self.live, path))
            and (path in self.changed or at(after, path) not in (None, at(before, path)))
        ]

    def findings(self, declared: Json, to_be: Json, has_upgraded: bool) -> Iterator[Finding]:
        """Yield a finding for each live setting that the values `to_be` do not give, and one for dropped fields."""
        spec = as_spec(to_be)
        for path in dict.fromkeys([*self.changed, *self.editors]):
            if not _is_like(at(spec, path), at(self.live, path)):
                yield self._edit_finding(path, is_declared=at(declared, path) is not None)
        if self.dropped:
            yield fields_dropped(self.dropped, Severity.ERROR if has_upgraded else Severity.WARNING)

    def _edit_finding(self, path: Path, is_declared: bool) -> Finding:
        severity = Severity.ERROR if path in DECISIVE and is_declared else Severity.WARNING
        value = f" to {as_text(at(self.live, path))}" if path in DECISIVE else ""
        message = f"{self.editors.get(path, 'A revision that failed')} set this{value} in the {self.holder_of(path)}."
        remedy = UNDO if path in self.changed else "Declare the value so that it lasts, or remove it from that object."
        return Finding("policy-drift", severity, chart_path(path), message, remedy)


def may_be_in_force(unfinished: Release, deployed: Release, operator: Operator) -> bool:
    """Return whether a failed or pending revision may have been applied.

    The answer is no only if the operator's live settings still have the old value wherever the revisions differ.
    """
    old, new = (pruned(_written(release, operator)) for release in (deployed, unfinished))
    paths = differing_leaves(old, new)
    return not paths or any(not _is_like(at(old, path), at(operator.spec, path)) for path in paths)


def differing_fields(written: Json, live: Json) -> list[Path]:
    """Return the paths at which the live object does not have what was written.

    Two things that the API server does are not differences: it adds defaults, also to the items of a list, and it drops
    empty values.
    """
    return [
        path
        for path in leaves(written)
        if at(written, path) not in (None, "", [], {}) and not _is_within(at(written, path), at(live, path))
    ]


def with_crd_defaults(values: Json) -> Json:
    """Return the values as a ClusterPolicy stores them. Inside lists, its CRD has a default only for relabelings."""
    for path in RELABELINGS:
        if isinstance(rules := lookup(values, path), list) and all(isinstance(rule, dict) for rule in rules):
            values = merge(values, nested(path, [{"action": "replace", **rule} for rule in rules]))
    return values


def fields_dropped(paths: list[Path], severity: Severity) -> Finding:
    message = f"The ClusterPolicy lacks {listed('.'.join(path) for path in paths)}, which was written to it."
    remedy = "Unless someone removed it, the CRD is too old for it: apply the operator's CRD, and never delete it."
    return Finding("policy-fields-dropped", severity, "ClusterPolicy", message, remedy)


def _written(release: Release, operator: Operator) -> Json:
    """Return the settings that the release renders for the live objects, as far as we may read those."""
    policy = operator.policy
    own = _rendered(release, policy.body.get("kind", "ClusterPolicy"), policy.name) if policy else {}
    return settings_of(own, {} if operator.drivers is None else _rendered(release, "NVIDIADriver", DEFAULT_DRIVER))


def _rendered(release: Release, kind: str, name: str) -> Json:
    parts = (load_mapping(part) for part in release.manifest.split("\n---") if f"\nkind: {kind}\n" in part)
    return next((item for item in parts if lookup(item, "metadata.name") == name), {})


def _is_within(written: Any, live: Any) -> bool:
    if isinstance(written, dict) and isinstance(live, dict):
        return all(_is_within(value, live.get(key)) for key, value in _without_empty(written).items())
    if isinstance(written, list) and isinstance(live, list):
        return len(written) == len(live) and all(map(_is_within, written, live))
    return _is_like(written, live)


def _uses_server_side_apply(policy: Document) -> bool:
    """Return whether Helm writes the policy with server-side apply."""
    return any((writer.manager, writer.operation) == ("helm", "Apply") for writer in policy.writers)


def _is_like(written: Any, live: Any) -> bool:
    if isinstance(written, (list, dict)):
        return is_same(_without_empty(written), _without_empty(live))
    return is_same(written, live) or as_text(written) == as_text(live)


def _without_empty(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_empty(inner) for key, inner in value.items() if inner not in (None, "")}
    return list(map(_without_empty, value)) if isinstance(value, list) else value
