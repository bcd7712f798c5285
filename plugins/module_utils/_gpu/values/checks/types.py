"""Values of the wrong type or shape."""

from __future__ import annotations

from collections.abc import Iterator

from ...._common.errors import InputError
from ...._common.outcome import Finding, Severity
from ...._kube.objects import Json
from ...._kube.quantities import parse_quantity
from ...tolerations import CHART_DEFAULTS
from ..chart_keys import KEYS_BY_SECTION, NFD, PATHS
from ..tree import leaves, lookup, nested

TREES = ("migManager.config.data", "devicePlugin.config.data", "driver.resources.limits", "driver.resources.requests")
MAPPINGS = [*dict.fromkeys(".".join(known[:length]) for known in PATHS for length in range(1, len(known))), *TREES]
CHOICES = {"mig.strategy": ("single", "mixed", "none"), "migManager.config.default": ("all-disabled", "")}
UNLIMITED = "driver.upgradePolicy.maxParallelUpgrades"


def require_shapes(values: Json) -> None:
    """Whatever the other checks rely on."""
    for path in MAPPINGS:
        if not isinstance(lookup(values, path), (dict, type(None))):
            raise InputError(f"The operator's values: {path} must be a mapping.")
    for path in CHART_DEFAULTS:
        entries = lookup(values, path) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"The operator's values: {path} must be a list of mappings with key, operator and effect.")
    for name, number in (lookup(values, "driver.startupProbe") or {}).items():
        if name.endswith(("Seconds", "Threshold")) and not isinstance(number, (int, type(None))):
            raise InputError(f"The operator's values: driver.startupProbe.{name} must be a whole number.")
    for path in TREES[2:]:
        for name, quantity in (lookup(values, path) or {}).items():
            try:
                parse_quantity(quantity or 0)
            except (ValueError, ArithmeticError):
                raise InputError(f"The operator's values: {path}.{name} must be a quantity, such as 4Gi.") from None


def type_findings(values: Json) -> Iterator[Finding]:
    for parts in leaves({key: value for key, value in values.items() if key in KEYS_BY_SECTION and key != NFD}):
        path = ".".join(parts)
        value = lookup(values, path)
        if parts[-1] == "version" and isinstance(value, float):
            message = f"YAML read this version as the number {value}, which drops trailing zeros."
            yield Finding("version-not-string", Severity.ERROR, path, message, "Put it in quotes.")
        elif parts[-1] == "version" and isinstance(value, int):
            message, fix = (
                "YAML read this version as a number, which not every chart turns into text.",
                nested(path, str(value)),
            )
            yield Finding("version-not-string", Severity.WARNING, path, message, "Put it in quotes.", fix)
        elif problem := _problem(path, parts[-1], value):
            yield Finding("invalid-value", Severity.WARNING if path == UNLIMITED else Severity.ERROR, path, *problem)


def _problem(path: str, key: str, value: object) -> tuple[str, str] | None:
    if value is None and path == UNLIMITED:
        return "With no value the operator upgrades all nodes at once.", "Give a number, or remove the key."
    if value is None and path in MAPPINGS and "." not in path:
        return (
            "With no value, Helm removes the chart's defaults for it, and cannot render.",
            "Remove the key, or give {}.",
        )
    if value is not None and path in CHOICES and value not in CHOICES[path]:
        return f"The operator does not accept {value!r}.", f"Use one of {', '.join(map(repr, CHOICES[path]))}."
    if key == "env" and value and not path.startswith("operator."):
        entries = value if isinstance(value, list) else [None]
        if not all(
            isinstance(e, dict)
            and e.keys() <= {"name", "value"}
            and isinstance(e.get("value") or "", str)
            and e.get("value") not in (0, False)
            for e in entries
        ):
            return "Each entry can have only a name and a value, which is text.", "Quote numbers, true and false."
    return None
