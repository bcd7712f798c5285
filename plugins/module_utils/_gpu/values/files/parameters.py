"""Applies the single values that a manifest tells its tool to pass to Helm with `--set` or `--set-string`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Union

from ...._common.errors import InputError, located
from ...._common.sizes import MOST_DEPTH, MOST_NODES
from ...._common.text import as_text, shortened
from ...._kube.objects import Json

Place = tuple[Union[str, int], ...]  # keys of mappings and indexes of lists
KEY, INDEX = r"(?:[^\\.\[=,]|\\.)+", r"\[\d{1,9}\]"
NAME = re.compile(rf"{KEY}(?:{INDEX})*(?:\.{KEY}(?:{INDEX})*)*")
WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Parameter:
    name: str  # such as daemonsets.tolerations[0].key
    value: Any  # `{a,b}` is a list, and a backslash escapes the next character
    is_text: bool = False  # as with --set-string

    def place(self) -> Place:
        """Return the name split into mapping keys and list indexes."""
        if not NAME.fullmatch(self.name):
            raise InputError("is not a name that Helm accepts, such as driver.env[0].name.")
        parts = re.findall(rf"({KEY})|({INDEX})", self.name)
        return tuple(_unescaped(key) if key else int(index[1:-1]) for key, index in parts)

    def typed(self) -> Any:
        """Return the value with the type that Helm gives it."""
        if isinstance(self.value, (dict, list)):
            raise InputError("its value must be text; put a mapping or a list in the values.")
        if isinstance(self.value, float) and self.name.endswith("version"):
            return self.value  # YAML has already read 580.10 as 580.1, which the check of types reports
        text = as_text(self.value)
        if text.startswith("{") and text.endswith("}"):
            return [self._scalar(item) for item in re.split(r"(?<!\\),", text[1:-1])]
        return self._scalar(text)

    def _scalar(self, escaped: str) -> Any:
        text = _unescaped(escaped)
        if self.is_text:
            return text
        is_number = re.fullmatch(r"0|[1-9][0-9]{0,18}|[-+][0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63
        return int(text) if is_number else WORDS.get(text.lower(), text)


def with_parameters(values: Json, parameters: Sequence[Parameter], earlier: Json) -> Json:
    """Return the values with the parameters set, as Helm sets them.

    An index in a parameter's name may refer to a list that only the `earlier` files hold.
    """
    if not parameters:
        return values
    result: Json = _copy(values)
    earlier, indexes = _copy(earlier), 0
    for parameter in sorted(parameters, key=lambda each: each.is_text):  # Helm applies --set before --set-string
        with located(f"the parameter {shortened(parameter.name.partition('=')[0])}"):
            place = parameter.place()
            indexes += sum(step for step in place if isinstance(step, int))
            if len(place) > MOST_DEPTH or indexes > MOST_NODES:
                raise InputError(f"passes the limit of {MOST_DEPTH} levels and {MOST_NODES:,} values.")
            _set(result, place, parameter.typed(), earlier)
    return result


def _set(holder: Any, place: Place, value: Any, earlier: Any) -> None:
    step = place[0]
    if isinstance(step, int) and isinstance(holder, list):
        holder += [None] * (step + 1 - len(holder))
    elif isinstance(step, int) or not isinstance(holder, dict):
        raise InputError(f"the values hold no {'list' if isinstance(step, int) else 'mapping'} there, so Helm fails.")
    if len(place) == 1:
        holder[step] = value
        return
    below = earlier.get(step) if isinstance(earlier, dict) else None
    if (holder[step] if isinstance(step, int) else holder.get(step)) is None:
        holder[step] = {} if isinstance(place[1], str) else below if isinstance(below, list) else []
    _set(holder[step], place[1:], value, below)


def _copy(values: Json) -> Json:
    """Return a copy of the values. Unlike with deepcopy, no parts are shared where the YAML had an alias."""
    return dict(json.loads(json.dumps(values)))


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.S)
