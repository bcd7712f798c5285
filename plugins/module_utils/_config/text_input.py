"""Reading variables that are text. An AWX survey gives only text, and so does `-e name=value`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._common.documents import load_documents
from .._common.errors import InputError, located
from .options import TABLE

NEVER_BLANK = {option.name for group in TABLE for option in group.options if option.never_blank}
FROM_TEXT = {option.name: option.from_text for group in TABLE for option in group.options if option.from_text}
STRUCTURE = re.compile(r"\s*([\[{]|-\s|---|#|[\w./-]+:(\s|$))")


def parse_values(variables: Mapping[str, Any], spec: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the variables without blank ones, and with lists and mappings parsed. Ansible converts the other types."""
    values = {}
    for name, value in variables.items():
        if not isinstance(value, str):
            values[name] = value
        elif value.strip():
            with located(name):
                values[name] = _parse_text(name, value, spec[name]["type"])
        elif name in NEVER_BLANK:
            raise InputError(f"{name}: is empty; give a value, or leave it out.")
    return values


def _parse_text(name: str, text: str, kind: str) -> Any:
    form = FROM_TEXT.get(name)
    if kind in ("list", "dict", "raw") and form != "verbatim" and STRUCTURE.match(text):
        documents = load_documents(text)
        if len(documents) != 1:
            raise InputError(f"holds {len(documents)} YAML documents; give one.")
        return documents[0]
    if form == "words":
        return re.findall(r"[^\s,]+", text)
    if form == "lines" and "\n" in text.strip():
        return [line.strip() for line in text.splitlines() if line.strip()]
    return text.strip() if kind in ("bool", "int") else text
