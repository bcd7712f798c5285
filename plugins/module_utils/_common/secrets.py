"""Recognises secrets in values and kubeconfigs, so that they stay out of diffs and messages.

Every search here takes time in proportion to the length of the text, however many secrets there are.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from .documents import load_documents
from .errors import FleetError

HIDDEN = "<hidden>"
SECRET_NAME = re.compile(
    r"passw|passphrase|token|secret|credential|authorization|dockerconfig|(api|access|private|client|licen[sc]e).?key"
    r"|(?<![a-z])(pass|pwd|auth)$|(?-i:_KEY|Pass)$",
    re.I,
)
REFERENCE = re.compile(r"imagePullSecrets|secretName|Secret(Key)?Ref|secretEnv|automountServiceAccountToken", re.I)
# What comes before the value in `name=value`, `name: value` and `--name value`.
NAMING = re.compile(r"""(?<![\w.-])(?:([\w.-]+)(?:[ \t]*=|["']:|(:)[ \t])|(-[\w.-]+)[ \t])[ \t]*""")
QUOTED = r""""([^"\n]*)"|'([^'\n]*)'|"""
WORD, REST_OF_LINE = re.compile(QUOTED + r"(\S*)"), re.compile(QUOTED + r"([^\r\n]*)")
FLAG = re.compile(r"-[\w.-]+")
ALIAS = re.compile(r"[\s\[{,]\*\w")
NO_SECRET = re.compile(r"true|false|null|[|>][-+]?|\{\}|\[\]", re.I)
HEX = "[0-9a-fA-F]"
ESCAPE = re.compile(
    rf"\\+(ud[89ab]{HEX}{{2}}\\+ud[c-f]{HEX}{{2}}|u{HEX}{{4}}|U00(?:0{HEX}|10){HEX}{{4}}|x{HEX}{{2}}|[abfnrtv])?"
)
SHORTEST = 4  # hiding "1" or "yes" wherever it occurs would only garble the message
SHORTEST_LINE = 8  # for a multi-line secret, whose lines a message may quote singly or indented
PIECE = 32  # a longer secret is searched for in pieces, which limits the work at each position of a text
TOKEN_AS_USER = 20  # a URL's user name that is at least this long, with no password, counts as a token


def find_secrets(data: Any, under_secret_name: bool = False) -> Iterator[str]:
    """Yield each value that is a secret, judging by its name or its place in a command line, URL or embedded YAML."""
    if isinstance(data, dict):
        for key, value in data.items():
            name = str(data.get("name", "") if key == "value" else key)  # an env entry's name is under `name`
            is_data = data.get("kind") == "Secret" and key in ("data", "stringData")
            yield from _in_text(str(key))
            yield from find_secrets(value, under_secret_name or is_data or _is_secret_name(name))
    elif isinstance(data, (list, tuple)):
        for before, item in zip((None, *data), data):
            follows_flag = _is_flag(before) and _is_secret_name(str(before)) and not _is_flag(item)
            yield from find_secrets(item, under_secret_name or follows_flag)
    elif isinstance(data, (str, int, float)) and not isinstance(data, bool):
        yield from [str(data)] if under_secret_name and data != "" else ()
        yield from _in_text(str(data))


def _is_flag(item: Any) -> bool:
    return isinstance(item, str) and bool(FLAG.fullmatch(item))


def _is_secret_name(name: str) -> bool:
    is_key_flag = name.startswith("-") and "key" in name.lower()
    return (is_key_flag or bool(SECRET_NAME.search(name))) and not REFERENCE.search(name)


def _in_text(text: str) -> Iterator[str]:
    if "@" in text:
        yield from _in_urls(text)
    yield from _after_names(text)
    # Text with YAML aliases is not parsed, because each of many short texts could expand to a large document.
    if "\n" in text and SECRET_NAME.search(text) and not ALIAS.search(text):
        with suppress(FleetError):
            yield from find_secrets([each for each in load_documents(text) if not isinstance(each, str)])


def _in_urls(text: str) -> Iterator[str]:
    """Yield the passwords in `user:password@host`, which people write with any character and without a scheme."""
    for part in re.split(r"\s|://", text):
        login, _, host = part.rpartition("@")
        user, _, password = login.partition(":")
        if "/" not in user and not host.startswith("sha256"):
            yield from [password] if password else [user] if len(user) >= TOKEN_AS_USER and "." not in user else ()


def _after_names(text: str) -> Iterator[str]:
    """Yield each value that follows a secret's name, as in `name=value`, `name: value` or `--name value`."""
    position = 0
    while naming := NAMING.search(text, position):
        position = naming.end()
        if _is_secret_name(naming[1] or naming[3]):
            found = (REST_OF_LINE if naming[2] else WORD).match(text, position)
            value = "".join(found.groups("")).strip() if found else ""
            if found and value and not NO_SECRET.fullmatch(value) and not (naming[3] and value.startswith("-")):
                position = found.end()
                yield value


class Secrets:
    """The secrets that `sources` hold, collected once to redact any number of texts."""

    def __init__(self, *sources: Any) -> None:
        self._whole = {secret for source in sources for secret in find_secrets(source)}
        self._pieces = {piece for secret in self._whole for form in _forms(secret) for piece in _pieces(form)}
        self._lengths: dict[str, set[int]] = {}  # the lengths of the pieces, by their first characters
        for piece in self._pieces:
            self._lengths.setdefault(piece[:SHORTEST], set()).add(len(piece))

    def redact(self, data: Any) -> Any:
        """Return a copy of `data` in which these secrets are hidden."""
        if isinstance(data, dict):
            return {self._in_key(key): self.redact(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.redact(value) for value in data]
        if str(data) in self._whole:
            return HIDDEN
        return self._hide_in(data) if isinstance(data, str) and self._pieces else data

    def _in_key(self, key: Any) -> Any:
        """Return the key, with secrets hidden only if a typo has turned `name=secret` into the key.

        Any other key is a name and is kept, even if a secret happens to equal it.
        """
        return self._hide_in(key) if isinstance(key, str) and any(_in_text(key)) else key

    def _hide_in(self, text: str) -> str:
        spans = list(self._spans(text))
        if "\\" in text:
            plain, origins = _unescaped(text)
            spans += [(origins[start], origins[end]) for start, end in self._spans(plain)]
        parts: list[str] = []
        done = 0
        for start, end in sorted(spans):
            parts += [text[done:start], HIDDEN] if start > done or not parts else []
            done = max(done, end)
        return "".join(parts) + text[done:]

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text) - SHORTEST + 1):
            if lengths := self._lengths.get(text[start : start + SHORTEST]):
                found = [piece for length in lengths if (piece := text[start : start + length]) in self._pieces]
                yield from [(start, start + max(map(len, found)))] if found else ()


def redact(data: Any, *sources: Any) -> Any:
    """Return a copy of `data` in which the secrets that `sources` hold are hidden."""
    return Secrets(*sources).redact(data)


def _forms(secret: str) -> set[str]:
    """Return the forms in which text may show the secret: as is, trimmed, in YAML's single quotes, or line by line."""
    lines = (line.strip() for line in secret.splitlines())
    forms = {secret, secret.strip(), secret.replace("'", "''"), *(line for line in lines if len(line) >= SHORTEST_LINE)}
    return forms | ({_unescaped(secret)[0]} if "\\" in secret else set())


def _pieces(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(0, len(text) - PIECE, PIECE)] + (
        [text[-PIECE:]] if len(text) >= SHORTEST else []
    )


def _unescaped(text: str) -> tuple[str, Sequence[int]]:
    """Return the text without the backslash escapes of Go, JSON and Python, and each character's index in `text`.

    A run of backslashes counts as one, so a text that was escaped twice comes out the same.
    """
    parts: list[str] = []
    origins: list[int] = []
    done = 0
    for escape in ESCAPE.finditer(text):
        character = _character(escape[1]) if escape[1] else ""
        parts += [text[done : escape.start()], character]
        origins += range(done, escape.start() + len(character))
        done = escape.end()
    return "".join(parts) + text[done:], [*origins, *range(done, len(text) + 1)]


def _character(escape: str) -> str:
    """Return the character that an escape stands for, given without its backslash.

    JSON writes some characters as two UTF-16 halves, which are joined here.
    """
    halves = codecs.decode("\\" + re.sub(r"\\+", r"\\", escape), "unicode_escape")
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
