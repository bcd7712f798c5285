"""Chooses the values of the operator's release that go into the fleet file.

A converge merges the file's mappings over the release's, so a key that is left out keeps its value. A list or a text
replaces the release's, so one that holds a secret is left out whole.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from ..._common.errors import InputError
from ..._common.outcome import Severity
from ..._common.secrets import Secrets, find_secrets
from ..._common.splicing import is_same
from ..._common.text import listed
from ..._gpu.mig import sources
from ..._gpu.mig.publishing import CURRENT_KEY
from ..._gpu.sharing.configs import OUR_CONFIG_MAP
from ..._gpu.sharing.settings import OUR_KEYS
from ..._gpu.values.additions.control_pods import SECTIONS
from ..._gpu.values.additions.mig import embedded_as_text
from ..._gpu.values.additions.tolerations import toleration_lists
from ..._gpu.values.chart.policy import chart_path
from ..._gpu.values.checks.keys import key_findings
from ..._gpu.values.checks.types import require_shapes, type_findings
from ..._kube.helm.tree import Path, at, leaves, lookup, merge, nested, nested_at, untemplated, without
from ..._kube.objects import Json
from ..._kube.taints import Taint, covering
from ..values.owner import Installation
from .model import FleetFile

MOST_REPEATS = 20  # with more of the chart's defaults among them, the values began as a copy of the chart's own file
PINNED = ("driver", "version")  # worth declaring even where it is the default, which the next chart changes


def declare_values(file: FleetFile, installed: Installation, taints: Sequence[Taint], secrets: Secrets) -> None:
    """Declare the values that the user set, and note which of them are left out."""
    values = _without_our_configs(installed.values, bool(file.mig_configs))
    values = _without_our_tolerations(values, installed.defaults, taints)
    repeats = [path for path in leaves(values) if path != PINNED and _has_same(installed.defaults, values, path)]
    if len(repeats) > MOST_REPEATS:
        values = _except(values, set(repeats))
        file.value_notes.append("Values that only repeat the chart's defaults are left out.")
    hidden, edited = secrets.redact(values), set(map(chart_path, installed.drift.changed))
    reasons: dict[str, Callable[[Path, Json], bool]] = {
        "because of a secret": lambda path, alone: any(find_secrets(alone)) or not _has_same(hidden, values, path),
        "because someone has set another value in the cluster": lambda path, alone: ".".join(path) in edited,
        "because a converge would refuse or rewrite them": lambda path, alone: not _is_accepted(alone, installed),
    }
    for reason, applies in reasons.items():
        if paths := [path for path in leaves(values) if applies(path, nested_at(path, at(values, path)))]:
            values = _except(values, set(paths))
            names = listed((secrets.redact(".".join(path)) for path in paths), 10)
            file.value_notes.append(f"Left out {reason}, and kept in the release: {names}.")
    file.values = values


def _has_same(other: Json, values: Json, path: Path) -> bool:
    holder = at(other, path[:-1])
    return isinstance(holder, dict) and path[-1] in holder and is_same(holder[path[-1]], at(values, path))


def _except(values: Json, paths: Collection[Path]) -> Json:
    """Return the values without these leaves. Unlike `without`, this takes keys that have dots."""
    return merge(*(nested_at(path, at(values, path)) for path in leaves(values) if path not in paths))


def _is_accepted(values: Json, installed: Installation) -> bool:
    """Return whether a converge takes these values as they are. It checks only those that the fleet file declares."""
    try:
        require_shapes(untemplated(values))
    except InputError:
        return False
    found = (*key_findings(values, installed.defaults, installed.version, False), *type_findings(untemplated(values)))
    return all(finding.severity is not Severity.ERROR for finding in found) and embedded_as_text(values) == values


def _without_our_configs(values: Json, declares_mig_configs: bool) -> Json:
    """Return the values without the ConfigMap data that comes from `sharing` and `mig_configs`."""
    plugin, manager = "devicePlugin.config", "migManager.config"
    keys = list(_keys(lookup(values, f"{plugin}.data")))
    ours = [f"{plugin}.data.{key}" for key in keys if key.startswith(OUR_KEYS)]
    if len(ours) == len(keys) and lookup(values, f"{plugin}.name") == OUR_CONFIG_MAP:
        ours += [f"{plugin}.create", f"{plugin}.name"]
    if lookup(values, f"{manager}.name") == sources.OUR_CONFIG_MAP:
        ours += [f"{manager}.{key}" for key in ("create", "name", "data")]
    elif declares_mig_configs or CURRENT_KEY in _keys(lookup(values, f"{manager}.data")):
        ours.append(f"{manager}.data")
    return without(values, *ours)


def _keys(mapping: object) -> Iterable[str]:
    return mapping if isinstance(mapping, dict) else ()


def _without_our_tolerations(values: Json, defaults: Json, taints: Sequence[Taint]) -> Json:
    """Return the values without the tolerations that a converge adds for these taints.

    A list of the user's own is shortened only if a converge would extend it to the very same list again.
    """
    extended = toleration_lists(merge(defaults, values))
    control = {f"{name}.tolerations": lookup(defaults, f"{name}.tolerations") or own for name, own in SECTIONS.items()}
    for_any_value = [Taint(taint.key, taint.effect) for taint in taints]
    added = [toleration for taint in (*taints, *for_any_value) for toleration in covering([], [taint])]
    for path, default in {**toleration_lists(defaults), **control}.items():
        own = lookup(values, path)
        if not isinstance(own, list) or not all(isinstance(each, dict) for each in own):
            continue
        first, rest = own[: len(default)], own[len(default) :]
        if rest and _keys_of(first) == _keys_of(default) and all(each in added for each in rest):
            values = without(values, path)
        elif path in extended:
            starts = (own[:length] for length in range(1, len(own)))
            values = merge(values, nested(path, next((each for each in starts if covering(each, taints) == own), own)))
    return values


def _keys_of(tolerations: Sequence[Json]) -> list[object]:
    """Return the tolerations' keys. The versions of the chart spell the rest of their defaults in different ways."""
    return [toleration.get("key") for toleration in tolerations]
