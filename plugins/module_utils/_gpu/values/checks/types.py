"""Finds values of the wrong type or shape."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...._common.errors import InputError
from ...._common.outcome import Finding, Severity
from ...._common.secrets import redact
from ...._kube.helm.tree import Path, is_template, lookup, nested_at
from ...._kube.objects import Json
from ...placement.tolerations import CHART_DEFAULTS
from ..chart.keys import NFD, PATHS
from ..chart.policy import EMBEDDED_FILES, POLICY_ONLY, WITH_CONFIG_MAP
from ..chart.value_types import ANY, BOOLEAN, CHOICES, QUANTITY, QUOTED, TEXT, WHOLE, Type, type_at
from .images import IMAGE_PARTS

QUANTITIES = ("driver.resources.limits", "driver.resources.requests")
# The paths that hold further known keys, in the order of the chart's table.
SECTIONS = dict.fromkeys(known[:length] for known in PATHS for length in range(1, len(known)))
MAPPINGS = [*map(".".join, SECTIONS), *EMBEDDED_FILES, *QUANTITIES]
UNLIMITED = ("driver", "upgradePolicy", "maxParallelUpgrades")
LISTED = set(PATHS)  # below these paths, the chart passes every key on
MOST_FINDINGS = 200


def require_shapes(values: Json) -> None:
    """Raise InputError if a value that the other checks rely on has the wrong type or shape."""
    for path in MAPPINGS:
        if not isinstance(lookup(values, path), (dict, type(None))):
            raise InputError(f"The operator's values: {path} must be a mapping.")
    for path in CHART_DEFAULTS:
        entries = lookup(values, path) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"The operator's values: {path} must be a list of mappings with key, operator and effect.")
    for subject, value, kind in _relied_on(values):
        if value is not None and not kind.accepts(value):
            raise InputError(f"The operator's values: {subject} {_mismatch(kind, value)}")


def _relied_on(values: Json) -> Iterator[tuple[str, Any, Type]]:
    """Yield the path, value and required type of each single value that the other checks compute with."""
    for path in CHART_DEFAULTS:
        for index, entry in enumerate(lookup(values, path) or ()):
            yield f"{path}[{index}].key", entry.get("key"), TEXT
    for config in WITH_CONFIG_MAP:
        yield from ((f"{config}.{key}", lookup(values, f"{config}.{key}"), QUOTED) for key in ("name", "default"))
        files = lookup(values, f"{config}.data") or {}
        yield from ((f"{config}.data.{name}", text, TEXT) for name, text in files.items() if not isinstance(text, dict))
    for name, number in (lookup(values, "driver.startupProbe") or {}).items():
        if name.endswith(("Seconds", "Threshold")):
            yield f"driver.startupProbe.{name}", number, WHOLE
    for path in QUANTITIES:
        yield from ((f"{path}.{name}", amount or 0, QUANTITY) for name, amount in (lookup(values, path) or {}).items())


def type_findings(values: Json) -> Iterator[Finding]:
    """Yield a finding for each value that the chart or the API server would reject or misread."""
    return islice(_in_mapping(values, (), ""), MOST_FINDINGS)


def _in_mapping(values: Json, path: Path, subject: str, item: Type | None = None) -> Iterator[Finding]:
    """Yield the findings for the values of a mapping.

    `subject` is `path` with list indexes included. `item` is the type of every value, if they all share one.
    """
    for key, value in values.items():
        inner = (*path, str(key))
        is_passed_on = bool(path) and path not in SECTIONS
        if not (is_passed_on or inner in SECTIONS or inner in LISTED or ".".join(inner) in POLICY_ONLY):
            continue  # the check of keys reports this key
        yield from _in_value(value, inner, f"{subject}.{key}".lstrip("."), item or type_at(inner), is_free=bool(item))


def _in_value(value: Any, path: Path, subject: str, kind: Type | None, is_free: bool) -> Iterator[Finding]:
    """Yield the findings for one value and for everything inside it.

    `is_free` says that the user chose the key, such as a label's name, so that the key means nothing to the chart.
    """
    if is_template(value):
        return
    if found := (None if is_free else _by_key(value, path, subject)) or _by_type(value, path, subject, kind):
        yield found
    elif isinstance(value, dict) and kind is not ANY:
        yield from _in_mapping(value, path, subject, kind.item if kind else None)
    elif isinstance(value, list) and kind and kind.item:
        for index, each in enumerate(value):
            yield from _in_value(each, path, f"{subject}[{index}]", kind.item, is_free=True)


def _by_type(value: Any, path: Path, subject: str, kind: Type | None) -> Finding | None:
    if kind is QUANTITY and isinstance(value, float) and not WHOLE.accepts(value) and path[0] not in ("operator", NFD):
        message = "Unlike a pod, NVIDIA's objects take a fraction only as text."
        return _invalid(path, subject, message, "Put it in quotes.", str(value))
    if kind is None or value is None or kind.accepts(value):
        return None
    if value in ("", [], {}) and (kind.accepts([]) or kind.accepts({})):  # the chart leaves out whatever is empty
        return None
    message = f"This {_mismatch(kind, value)}"
    word = value.strip().lower() if isinstance(value, str) else ""
    if kind is BOOLEAN and word in ("true", "false"):
        message += " To a chart's condition, any text is true."
        return _invalid(path, subject, message, f"Write {word}, without quotes.", word == "true")
    if kind is WHOLE and re.fullmatch(r"-?[0-9]{1,18}", word):
        return _invalid(path, subject, message, "Write the number without quotes.", int(word))
    if kind in (TEXT, QUOTED) and not isinstance(value, (dict, list)):
        return _invalid(path, subject, message, "Put it in quotes.")
    return _invalid(path, subject, message, f"Give {kind.name}.")


def _mismatch(kind: Type, value: Any) -> str:
    """Return the end of a sentence that names the wanted and the actual type.

    It omits the value, which may be secret.
    """
    names = {bool: "a boolean", str: "text", dict: "a mapping", list: "a list"}
    given = next((name for actual, name in names.items() if isinstance(value, actual)), "a number")
    return f"must be {kind.name}, and is {'other ' if kind is QUANTITY and given == 'text' else ''}{given}."


def _invalid(path: Path, subject: str, message: str, remedy: str, meant: Any = None) -> Finding:
    fix = nested_at(path, meant) if meant is not None and "[" not in subject else None
    return Finding("invalid-value", Severity.ERROR, redact(subject, path[-1]), message, remedy, fix)


def _by_key(value: Any, path: Path, subject: str) -> Finding | None:
    """Return a finding if the value breaks a rule of this particular key, apart from its type."""
    if value is None:
        return _about_null(path, subject)
    if path[0] == NFD:
        return None
    if path[-1] == "version" and type(value) in (int, float):
        return _about_version(value, path, subject)
    if path[-1] in IMAGE_PARTS and isinstance(value, str) and (" " in value or not value.isprintable()):
        meant = "".join(character for character in value if character != " " and character.isprintable())
        message = "This holds a space or an invisible character, which no image's name can have."
        return _invalid(path, subject, message, "Remove that character.", meant)
    if path in CHOICES and value not in CHOICES[path] and not isinstance(value, (bool, dict, list)):
        choices = ", ".join(map(repr, CHOICES[path]))
        return _invalid(path, subject, f"The operator does not accept {value!r}.", f"Use one of {choices}.")
    if path[-1] == "env" and value and not _is_env(value, may_refer=path[0] == "operator"):
        message = "This must be a list, and each entry can have only a name and a value, which is text."
        return _invalid(path, subject, message, "Write each as {name: A, value: b}, and quote numbers, true and false.")
    return None


def _about_null(path: Path, subject: str) -> Finding | None:
    if path == UNLIMITED:
        message, remedy = "With no value the operator upgrades all nodes at once.", "Give a number, or remove the key."
        return Finding("invalid-value", Severity.WARNING, subject, message, remedy)
    if len(path) == 1 and path in SECTIONS and path != (NFD,):
        message = "With no value, Helm removes the chart's defaults for it, and cannot render."
        return _invalid(path, subject, message, "Remove the key, or give {}.")
    return None


def _about_version(number: float, path: Path, subject: str) -> Finding:
    if isinstance(number, float):
        message = f"YAML read this version as the number {number}, which drops trailing zeros."
        return Finding("version-not-string", Severity.ERROR, subject, message, "Put it in quotes.")
    message, fix = "YAML read this version as a number, which not every chart turns into text.", str(number)
    return Finding("version-not-string", Severity.WARNING, subject, message, "Put it in quotes.", nested_at(path, fix))


def _is_env(entries: Any, may_refer: bool) -> bool:
    """Return whether the entries are a valid `env` list.

    `may_refer` allows valueFrom, which the operator's own Deployment accepts and the ClusterPolicy does not.
    """
    return isinstance(entries, list) and all(
        isinstance(entry, dict)
        and entry.keys() <= {"name", "value", *(["valueFrom"] if may_refer else [])}
        and isinstance(entry.get("name"), str)
        and isinstance(entry.get("value"), (str, type(None)))
        for entry in entries
    )
