"""Parses and formats durations and timestamps. Both are held as seconds, and timestamps count from the Unix epoch."""

from __future__ import annotations

import re
from datetime import datetime, timezone

from .errors import InputError

DAY = 86400
UNITS = {"d": DAY, "h": 3600, "m": 60, "s": 1}
NUMBER = r"\d+(?:\.\d+)?"


def parse_duration(value: object) -> float:
    text = str(value).strip()
    if re.fullmatch(NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"(?:{NUMBER} ?[dhms] ?)+", text):
        raise InputError(f"{text!r} is not a duration; give seconds, or a time such as 90s, 20m or 1h30m.")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(rf"({NUMBER}) ?([dhms])", text))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms")
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def format_age(seconds: float) -> str:
    """Return a duration in its two largest units, down to minutes, such as 2d3h or 14m."""
    days, rest = divmod(int(max(seconds, 0)), DAY)
    if days:
        return f"{days}d" + (f"{rest // 3600}h" if rest >= 3600 else "")
    return format_duration(rest // 60 * 60) if rest >= 60 else "less than a minute"


def parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def format_timestamp(moment: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec=timespec).replace("+00:00", "Z")


def parse_clock_time(value: object, now: float) -> float:
    """Return the timestamp for `HH:MM` in UTC, or for a full date and time with a time zone.

    `HH:MM` means the nearest such time, past or future, so that a run which starts just too late does not get a whole
    day.
    """
    text = str(value).strip()
    if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", text):
        ahead = (int(match[1]) * 3600 + int(match[2]) * 60 - now) % DAY
        return now + (ahead if ahead <= DAY / 2 else ahead - DAY)
    try:
        if re.search(r"\d:\d\d(Z|[+-]\d\d:\d\d)$", text):
            return parse_timestamp(text)
    except ValueError:
        pass
    raise InputError(
        f'{text!r} is not a clock time; give "HH:MM" (UTC, in quotes) or a time like 2027-01-31T06:00:00Z.'
    )
