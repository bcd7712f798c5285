"""Parses taints in the forms that people write them, and matches them against tolerations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._common.errors import InputError, located
from .._common.text import as_text, did_you_mean
from .names import checked_key, checked_value
from .objects import Json

EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
FIELDS = ("key", "value", "value_from_label", "effect", "strip_suffixes")


@dataclass(frozen=True)
class Taint:
    key: str
    effect: str  # empty only in a request to remove the key whatever its effect
    value: str = ""
    value_from_label: str = ""
    strip_suffixes: bool = False

    @classmethod
    def from_api(cls, raw: Json) -> Taint:
        return cls(raw["key"], raw["effect"], raw.get("value", ""))

    @property
    def identity(self) -> str:
        """Return `key:Effect`. A node can have only one taint with the same key and effect."""
        return f"{self.key}:{self.effect}"

    def to_api(self) -> Json:
        return {"key": self.key, **({"value": self.value} if self.value else {}), "effect": self.effect}

    def __str__(self) -> str:
        value = f"<{self.value_from_label}>" if self.value_from_label else self.value
        return self.key + (f"={value}" if value else "") + (f":{self.effect}" if self.effect else "")


def parse_taints(given: object, need_effect: bool = True) -> tuple[Taint, ...]:
    """Parse one taint or a list of taints, each as `key=value:Effect`, as a mapping, or in eksctl's form."""
    by_identity: dict[str, Taint] = {}
    for entry in given if isinstance(given, list) else [given]:
        with located(repr(entry)):
            taints = [_checked(fields, need_effect) for fields in _fields_in(entry)]
        for taint in taints:
            if by_identity.setdefault(taint.identity, taint) != taint:
                raise InputError(f"{by_identity[taint.identity]} and {taint} share a key and an effect; keep one.")
    return tuple(by_identity.values())


def _fields_in(entry: object) -> list[Json]:
    if isinstance(entry, str):
        return [_from_text(text.strip()) for text in entry.split(",")]
    if not isinstance(entry, dict):
        raise InputError("write a taint as key=value:Effect, or as a mapping with key, value and effect.")
    fields = {str(name).lower(): value for name, value in entry.items() if name != "timeAdded"}
    if not fields.keys() & {"key", "effect"}:  # eksctl's `key: "value:Effect"`, where the value may be left out
        parts = {key: as_text(text).rpartition(":") for key, text in entry.items()}
        return [{"key": key, "value": value, "effect": effect} for key, (value, _, effect) in parts.items()]
    for name in (name for name in fields if name not in FIELDS):
        raise InputError(f"a taint has no field {name!r}.{did_you_mean(name, FIELDS)}")
    return [fields]


def _from_text(text: str) -> Json:
    rest, _, effect = text.partition(":")
    key, _, value = rest.partition("=")
    return {"key": key, "value": value, "effect": effect}


def _checked(fields: Json, need_effect: bool) -> Taint:
    key, value, label, written, strips = (as_text(fields.get(name)) for name in FIELDS)
    effect = EFFECTS.get(written.replace("_", "").lower(), "")
    if not effect and (written or need_effect):
        problem = f"{written!r} is not an effect" if written else "the effect is missing"
        raise InputError(f"{problem}; use NoSchedule, PreferNoSchedule or NoExecute.")
    if value and label:
        raise InputError("give value or value_from_label, not both.")
    if strips.lower() not in ("", "false", *(["true"] if label else [])):
        raise InputError("strip_suffixes must be true or false, and needs value_from_label.")
    return Taint(checked_key(key), effect, checked_value(value), label and checked_key(label), strips.lower() == "true")


def is_tolerated(taint: Taint, tolerations: Iterable[Json]) -> bool:
    """Return whether the tolerations let a pod run on a node with this taint for an unlimited time.

    A toleration of NoExecute with `tolerationSeconds` does not count. A taint whose value comes from a label may take
    any value, so only an `Exists` toleration covers it.
    """

    def covers(toleration: Json) -> bool:
        if toleration.get("effect") not in (None, "", taint.effect):
            return False
        if taint.effect == "NoExecute" and toleration.get("tolerationSeconds") is not None:
            return False
        if toleration.get("operator") == "Exists":
            return toleration.get("key") in (None, "", taint.key)
        same_value = as_text(toleration.get("value")) == taint.value and not taint.value_from_label
        return toleration.get("key") == taint.key and same_value

    return taint.effect == "PreferNoSchedule" or any(map(covers, tolerations))


def covering(existing: Sequence[Json], taints: Iterable[Taint]) -> list[Json]:
    """Return the existing tolerations, plus one for each key and effect of the taints that they do not tolerate."""
    uncovered: dict[str, set[Taint]] = {}
    for taint in taints:
        if not is_tolerated(taint, existing):
            uncovered.setdefault(taint.identity, set()).add(taint)
    added = []
    for _, (taint, *others) in sorted(uncovered.items()):
        any_value = others or taint.value_from_label or not taint.value
        match = {"operator": "Exists"} if any_value else {"operator": "Equal", "value": taint.value}
        added.append({"key": taint.key, **match, "effect": taint.effect})
    return [*existing, *added]
