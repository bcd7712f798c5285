"""Quotes text from the cluster in a finding: on one line, without secrets, and with the part that names the cause."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._common.secrets import HIDDEN, Secrets
from ..._common.text import printable

LONGEST = 900
START = 150  # characters that are kept from the start of a longer text, which says what was being done
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LOGIN = re.compile(r"(?<=://)[^\s/@:]*:[^\s/]*(?=@)|(?<=Bearer )[\w.~+/=-]{8,}|(?<=Authorization: Basic )\S+")
ERROR = re.compile(r"\b(error|fatal|panic|failed|cannot|unable|denied)\b|^[EF]\d{4} ", re.I)
ADVICE = re.compile(
    r"\b(please (?!see|refer|report|contact)|make sure|did you|you (need|should|must|may need) "
    r"|to (fix|resolve|disable|avoid|work around) |try (to |running|setting|using)|consider (set|us|rais|increas)"
    r"|reboot the )",
    re.I,
)
ADVICE_LINES = 15  # from the end of a log; advice before them was not about the failure


def quoted(text: str, around: str = "") -> str:
    """Return the text in quotes. A very long one keeps its start, and its end or the match of the pattern `around`.

    Errors are wrapped from the outside in, so the cause is usually at the end.
    """
    words = printable(COLOUR.sub("", text)).split()
    # Word by word, so that "failed to fetch token: no such host" does not pass for a name and its secret.
    line = str(Secrets(words).redact(LOGIN.sub(HIDDEN, " ".join(words))))
    if len(line) <= LONGEST:
        return f'"{line}"'
    room, found = LONGEST - START, re.search(around, line) if around else None
    begin = max(START, min(found.start() - room // 3 if found else len(line), len(line) - room))
    rest = line[begin : begin + room] + "..." * (begin + room < len(line))
    return f'"{line[:START]}{" ... " * (begin > START)}{rest}"'


def log_ending(lines: Sequence[str]) -> str:
    """Return a clause with the log's last lines, and with its last error if other lines have buried that."""
    if not lines:
        return "its log could not be read"
    last = list(dict.fromkeys(lines[-3:]))
    error = next((line for line in reversed(lines) if ERROR.search(line)), last[0])
    before = "" if error in last else f"after {quoted(error)} "
    return f"{before}its log ends {quoted(' | '.join(last))}"


def advice_in(lines: Sequence[str]) -> str:
    """Return a sentence with what the end of a log tells its reader to do, or an empty string.

    It leaves out the start of the line, whose timestamp would keep equal findings from being grouped.
    """
    for line in reversed(lines[-ADVICE_LINES:]):
        if found := ADVICE.search(line):
            advice = line[found.start() :].replace("\\n", " ").rstrip('" ')
            return f"It advises: {quoted(advice)}."
    return ""
