"""Validates the keys and values of labels and taints."""

from __future__ import annotations

import re

from .._common.errors import InputError

NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
RULE = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"


def checked_key(key: str) -> str:
    if not re.fullmatch(rf"(?:{DNS_LABEL}(?:\.{DNS_LABEL})*/)?{NAME}", key) or key.find("/") > 253:
        raise InputError(f"{key!r} is not a valid key; use an optional lower-case DNS prefix and '/', then {RULE}.")
    return key


def checked_value(value: str) -> str:
    if value and not re.fullmatch(NAME, value):
        raise InputError(f"{value!r} is not a valid value; use {RULE}.")
    return value
