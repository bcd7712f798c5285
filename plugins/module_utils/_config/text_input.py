"""An AWX survey answers every question with text, and `-e name=value` does too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._common.documents import load_documents
from .._common.errors import InputError, located

# Leaving one of these out widens a run, or lets it prune, so a blank must not mean that.
NEVER_BLANK = ("nodes", "selector", "pools", "taints")
STRUCTURE = re.compile(r"\s*([\[{]|-\s|---|#|[\w./-]+:(\s|$))")
NAME_LISTS = ("nodes", "daemonsets", "ignore_findings")
TEXT_LISTS = ("src", "impersonate_groups")


def parse_values(answers: Mapping[str, Any], spec: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Blank answers are dropped, and lists and mappings read as YAML. Ansible converts numbers and booleans itself."""
    values = {}
    for name, value in answers.items():
        if not isinstance(value, str):
            values[name] = value
        elif value.strip():
            with located(name):
                values[name] = _parsed(name, value, spec[name]["type"])
        elif name in NEVER_BLANK:
            raise InputError(f"{name}: is empty; give a value, or leave it out.")
    return values


def _parsed(name: str, text: str, kind: str) -> Any:
    is_text = kind == "raw" and name in ("mig_configs", "eksctl_config")  # these have readers of their own
    if kind in ("list", "dict", "raw") and not is_text and STRUCTURE.match(text):
        documents = load_documents(text)
        if len(documents) != 1:
            raise InputError(f"holds {len(documents)} YAML documents; give one.")
        return documents[0]
    if name in NAME_LISTS:
        return re.findall(r"[^\s,]+", text)
    if name in ("taints", *TEXT_LISTS) and "\n" in text.strip():
        return [line.strip() for line in text.splitlines() if line.strip()]
    return text.strip() if kind in ("bool", "int") else text
