"""Takes secrets, and what concerns users' workloads, out of the objects and logs of a support bundle."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..._common.secrets import Secrets, find_secrets
from ..._common.text import printable
from ..._kube.objects import Json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SHORTEST_SHARED = 6  # a shorter secret, such as `true`, is hidden only in the file in which a name marks it
# Credentials that a log may show under no name: a header's value, a JWT, NVIDIA's keys, a URL's signature.
BY_FORM = re.compile(
    r"\b(?:Bearer|Basic) ([\w.~+/=-]{16,})"
    r"|(?<![\w-])(eyJ[\w-]{8,}\.[\w.-]{16,}|nvapi-[\w-]{16,})"
    r"|[?&](?:sig|(?:X-\w+-)?Signature)=([^\s&\"']+)"
)
PRIVATE_KEY = re.compile(r"BEGIN [A-Z ]*PRIVATE KEY-----(.*?)(?:-----END|\Z)", re.S)  # a log dates each of its lines
BASE64 = re.compile(r"[A-Za-z0-9+/=]{16,}")


def trimmed(raw: Json) -> Json:
    """Return an API object without its earlier copy, its field managers, and a node's list of users' images."""
    meta = {key: value for key, value in raw.get("metadata", {}).items() if key != "managedFields"}
    if "annotations" in meta:
        meta["annotations"] = {key: value for key, value in meta["annotations"].items() if key != LAST_APPLIED}
    status = {key: value for key, value in (raw.get("status") or {}).items() if key != "images"}
    return dict(_without_mounted_secrets({**raw, "metadata": meta, **({"status": status} if status else {})}))


def _without_mounted_secrets(data: Any) -> Any:
    """Reduce each volume of a token or a Secret to its name.

    Such a volume holds only references, but its words, such as `token`, would be taken for secrets.
    """
    if isinstance(data, list):
        return list(map(_without_mounted_secrets, data))
    if not isinstance(data, dict):
        return data
    if "name" in data and any(isinstance(data.get(source), dict) for source in ("projected", "secret")):
        return {"name": data["name"]}
    return {key: _without_mounted_secrets(value) for key, value in data.items()}


class Redactor:
    """Hides a file's own secrets, and those that `sources` hold, since a log may show a variable under no name."""

    def __init__(self, sources: Iterable[Any]) -> None:
        self._shared = sorted(
            {found for source in sources for found in _found(source) if len(found) >= SHORTEST_SHARED}
        )

    def data(self, data: Any) -> Any:
        return self._with(_found(data)).redact(data)

    def log(self, text: str) -> str:
        """Return the log without secrets, and without characters that could control a terminal."""
        lines = [printable(line.replace("\t", "    ")) for line in text.split("\n")]
        return str(self._with([*find_secrets(lines), *_by_form(text)]).redact("\n".join(lines)))

    def _with(self, own: Iterable[str]) -> Secrets:
        return Secrets({"secrets": [*self._shared, *own]})


def _found(data: Any) -> Iterator[str]:
    yield from find_secrets(data)
    yield from _by_form(data)


def _by_form(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield from ("".join(found.groups("")) for found in BY_FORM.finditer(data))
        yield from (line for key in PRIVATE_KEY.findall(data) for line in BASE64.findall(key))
    elif isinstance(data, (dict, list)):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _by_form(inner)
