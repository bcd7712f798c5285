"""Parsers for the options that a pool can set. Ansible does not validate what is inside a pool."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, Callable

from .._common.errors import InputError
from .._common.text import as_text
from .._common.times import parse_clock_time, parse_duration
from .._kube.names import checked_key, checked_value
from .rollout_options import Allowance, EvictAfter


def boolean(value: Any) -> bool:
    """Return the value as true or false, from any of YAML's spellings."""
    text = as_text(value).lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{value!r} is neither true nor false.")
    return text in ("true", "yes", "on", "1")


def one_of(*choices: str) -> Callable[[Any], str]:
    """Return a parser that accepts only these choices."""

    def parse(value: Any) -> str:
        if value not in choices:
            raise InputError(f"{value!r} is not one of {', '.join(choices)}.")
        return str(value)

    return parse


def at_least(least: int) -> Callable[[Any], int]:
    """Return a parser for whole numbers from `least` up."""

    def parse(value: Any) -> int:
        if not as_text(value).isdecimal() or int(value) < least:
            raise InputError(f"{value!r} is not a whole number of {least} or more.")
        return int(value)

    return parse


def allowance(value: Any) -> Allowance:
    """Return a number of nodes, or a percentage such as 25%."""
    match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", as_text(value).strip())
    if not match or float(match[2] or 0) > 100:
        raise InputError(f"{value!r} is neither a number of nodes nor a percentage such as 25%.")
    return Allowance(float(match[1] or match[2]), is_percentage=match[1] is None)


def time_limit(value: Any) -> float:
    """Return the seconds of a duration that must not be zero."""
    if not (seconds := parse_duration(value)):
        raise InputError("must be more than zero; there is no unlimited wait.")
    return seconds


def clock_time(value: Any) -> str:
    """Check a clock time and return its text. The moment that it means depends on when a run starts."""
    parse_clock_time(value, now=0)
    return str(value)


def evict_after(value: Any) -> EvictAfter:
    """Return a date and time with its time zone, or a duration."""
    text = str(value).strip()
    if text.isdecimal() and 60 <= int(text) < 24 * 60:
        raise InputError(f"{text} is also how YAML reads a time such as 22:00; give a unit, or a date and a time.")
    with suppress(InputError):
        if re.match(r"\d{4}-", text):
            return EvictAfter(parse_clock_time(text, now=0), is_duration=False)
        return EvictAfter(parse_duration(text), is_duration=True)
    raise InputError(f"{text!r} is neither a time with its zone, like 2027-01-31T06:00:00Z, nor a duration like 3d.")


def batch_by(value: Any) -> str:
    """Return `job`, `node` or the key of a node label."""
    return checked_key(as_text(value).strip())


def waves(value: Any) -> tuple[Allowance, ...]:
    """Return how many nodes have a change after each wave, from a list or from text with commas."""
    given = value if isinstance(value, list) else as_text(value).split(",")
    sizes = tuple(map(allowance, given))
    for is_percentage in (False, True):
        amounts = [0, *(size.amount for size in sizes if size.is_percentage is is_percentage)]
        if any(later <= earlier for earlier, later in zip(amounts, amounts[1:])):
            raise InputError(
                "each wave counts the earlier ones too, so they must grow from 1 up, as in [1, 10%, 100%]."
            )
    return sizes


def config_name(value: Any) -> str:
    """Return a MIG config's name, which must be valid as a label's value."""
    if not as_text(value):
        raise InputError("is empty; name a config, such as all-disabled, or leave the option out.")
    return checked_value(as_text(value))


def image_name(value: Any) -> str:
    """Return the name of a container image."""
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w./:@-]*", value.strip(), re.ASCII):
        raise InputError(f"{value!r} is not the name of an image, such as example.com/tools:1.2.")
    return value.strip()


def names(value: Any) -> tuple[str, ...]:
    """Return a list of names as a tuple."""
    if not isinstance(value, list):
        raise InputError("must be a list of names.")
    return tuple(map(str, value))
