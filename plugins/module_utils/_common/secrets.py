"""Recognising secrets in values and kubeconfigs, so that they stay out of diffs and messages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

HIDDEN = "<hidden>"
SECRET_NAME = re.compile(
    r"passw|passphrase|token|secret|credential|authorization|(api|access|private|client).?key|(?-i:_KEY)$", re.I
)
REFERENCE = re.compile(r"imagePullSecrets|secretName|SecretRef|secretEnv|automountServiceAccountToken", re.I)
IN_TEXT = re.compile(r"(?:^|://)[^/\s:@]*:(?!//)([^/\s]+)@(?!sha256)|--[\w-]*(?:passw|token|secret|key)\w*=(\S+)")
SHORTEST = 4  # hiding "1" or "yes" wherever it occurs would only garble the message


def find_secrets(data: Any, under_secret_name: bool = False) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            name = str(data.get("name", "") if key == "value" else key)  # an env entry is named by its sibling
            is_secret = bool(SECRET_NAME.search(name)) and not REFERENCE.search(name)
            is_secret |= data.get("kind") == "Secret" and key in ("data", "stringData")
            yield from find_secrets(value, under_secret_name or is_secret)
    elif isinstance(data, list):
        for item in data:
            yield from find_secrets(item, under_secret_name)
    elif isinstance(data, (str, int)) and not isinstance(data, bool):
        yield from [str(data)] if under_secret_name else map("".join, IN_TEXT.findall(str(data)))


def redact(data: Any, *sources: Any) -> Any:
    """A copy of `data` without the secrets that `sources` hold."""
    secrets = sorted(set(find_secrets(list(sources))), key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: clean(value) for key, value in item.items()}
        if isinstance(item, list):
            return [clean(value) for value in item]
        if str(item) in secrets:
            return HIDDEN
        for secret in secrets:
            if isinstance(item, str) and len(secret) >= SHORTEST:
                item = item.replace(secret, HIDDEN)
        return item

    return clean(data)
