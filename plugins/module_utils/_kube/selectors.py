"""Parses label selectors and matches them locally, so that one list of nodes serves any number of pools."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._common.errors import InputError
from .._common.text import as_text
from .names import checked_key, checked_value
from .objects import Json, Node

SYMBOLS = {"=": "In", "==": "In", "!=": "NotIn", "in": "In", "notin": "NotIn", ">": "Gt", "<": "Lt"}
VALUE_COUNTS = {"In": "some", "NotIn": "some", "Exists": "no", "DoesNotExist": "no", "Gt": "some", "Lt": "some"}
WORD = r"[^\s=!<>(),]"


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if value is None or not value.isdigit():
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


@dataclass(frozen=True)
class Selector:
    requirements: tuple[Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 (all() takes twice as long, for each node and pool)
            if not requirement.matches(labels):
                return False
        return True


def parse_selector(given: object) -> Selector:
    """Parse a selector in kubectl's syntax, a mapping of labels, or a mapping with matchLabels and matchExpressions."""
    if isinstance(given, str):
        terms = re.split(r",(?![^()]*\))", given) if given.strip() else []
        requirements = [_parse_term(term.strip()) for term in terms]
    elif isinstance(given, dict):
        requirements = _parse_mapping(given)
    else:
        raise InputError("must be text such as 'pool=gpu', or a mapping of labels.")
    if not requirements:
        raise InputError("is empty, which would select every node; name a label, or leave the option out.")
    return Selector(tuple(requirements))


def stored_selector(raw: Json) -> Selector:
    """Parse the selector of an API object, which the server has validated. An empty selector matches everything."""
    return Selector(tuple(_parse_mapping(raw)))


def _requirement(key: Any, operator: Any, values: Any) -> Requirement:
    if operator not in VALUE_COUNTS:
        raise InputError(f"{operator!r} is not an operator; use one of {', '.join(VALUE_COUNTS)}.")
    if not isinstance(values, list) or bool(values) != (VALUE_COUNTS[operator] == "some"):
        raise InputError(f"{key}: {operator} takes a list with {VALUE_COUNTS[operator]} values.")
    texts = tuple(checked_value(as_text(value)) for value in values)
    if operator in ("Gt", "Lt") and not texts[0].isdigit():
        raise InputError(f"{key}: {texts[0]!r} is not a whole number.")
    return Requirement(checked_key(as_text(key)), operator, texts)


def _parse_term(term: str) -> Requirement:
    if match := re.fullmatch(rf"(!?)\s*({WORD}+)", term):
        return _requirement(match[2], "DoesNotExist" if match[1] else "Exists", [])
    if match := re.fullmatch(rf"({WORD}+)\s*(==|!=|=|>|<)\s*({WORD}*)", term):
        return _requirement(match[1], SYMBOLS[match[2]], [match[3]])
    if match := re.fullmatch(rf"({WORD}+)\s+(in|notin)\s*\(([^()]*[^()\s][^()]*)\)", term):
        return _requirement(match[1], SYMBOLS[match[2]], [value.strip() for value in match[3].split(",")])
    raise InputError(
        f"cannot read {term!r}; write key=value, key!=value, key in (a, b), key notin (a, b), key or !key."
    )


def _parse_mapping(given: Json) -> list[Requirement]:
    labels = {key: value for key, value in given.items() if key not in ("matchLabels", "matchExpressions")}
    nested, expressions = given.get("matchLabels") or {}, given.get("matchExpressions") or []
    if not isinstance(nested, dict) or not all(isinstance(expression, dict) for expression in expressions):
        raise InputError("matchLabels must be a mapping, and matchExpressions a list of mappings.")
    requirements = []
    for key, value in {**labels, **nested}.items():
        if value is None or isinstance(value, float):
            raise InputError(f"{key}: put the label's value in quotes, so that YAML reads it as text.")
        requirements.append(_requirement(key, "In", value if isinstance(value, list) else [value]))
    return requirements + [_requirement(e.get("key"), e.get("operator"), e.get("values") or []) for e in expressions]


def may_run_on(pod_spec: Json, node: Node, labels: Mapping[str, str] | None = None) -> bool:
    """Return whether the pod's node selector and required node affinity match the node. Taints are not checked.

    `labels`, if given, are used in place of the node's labels.
    """
    labels = node.labels if labels is None else labels
    if any(labels.get(key) != value for key, value in (pod_spec.get("nodeSelector") or {}).items()):
        return False
    affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms")

    def satisfied(expressions: list[Json] | None, facts: Mapping[str, str]) -> bool:
        return all(
            Requirement(e["key"], e["operator"], tuple(e.get("values", ()))).matches(facts) for e in expressions or ()
        )

    return not terms or any(
        satisfied(term.get("matchExpressions"), labels)
        and satisfied(term.get("matchFields"), {"metadata.name": node.name})
        for term in terms
    )
