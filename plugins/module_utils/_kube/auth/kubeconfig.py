"""Reads kubeconfigs by kubectl's rules. The Python library merges them differently, and so picks other clusters."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._common.documents import library, load_documents
from ..._common.errors import InputError, located
from ..._common.text import as_text, did_you_mean
from ..objects import Json

KINDS = ("context", "cluster", "user")
PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Every field that is not listed here is text.
FIELD_TYPES = {
    "insecure-skip-tls-verify": bool,
    "disable-compression": bool,
    "extensions": list,
    "as-groups": list,
    "as-user-extra": dict,
    "exec": dict,
    "auth-provider": dict,
}
TYPE_NAMES = {bool: "true or false, without quotes", list: "a list", dict: "a mapping"}


@dataclass(frozen=True, repr=False)
class Selected:
    """A context's cluster and user, with the kubeconfig's own field names."""

    cluster: Json = field(default_factory=dict)
    user: Json = field(default_factory=dict)
    context: str | None = None
    user_name: str = ""
    user_file: str = ""  # empty unless a file defines the user


def split(paths: str) -> list[str]:
    """Return the paths in a list such as the value of KUBECONFIG."""
    return [os.path.expanduser(path) for path in paths.split(os.pathsep) if path]


def read(path: str) -> Any:
    """Return the parsed content of a kubeconfig file. A file that is missing or empty has no entries."""
    try:
        text = Path(path).read_bytes()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(
            f"The kubeconfig {path} cannot be read ({error.strerror}); check its path and permissions."
        ) from None
    with located(f"The kubeconfig {path}"):
        return next(iter(load_documents(text)), {})


def merge(files: Mapping[str, Any]) -> Json:
    """Merge kubeconfigs, given by path, into one. The first file to define a name or current-context wins.

    Entries with the same name are not merged field by field. Each entry gains the key `file`, and its paths become
    absolute. Content that comes from no file has the path "".
    """
    merged: Json = {"current-context": "", **{f"{kind}s": [] for kind in KINDS}}
    for path, content in files.items():
        with located(f"The kubeconfig {path}".rstrip()):
            if not isinstance(content, dict):
                raise InputError("must be a YAML mapping; check that it is the right file.")
            merged["current-context"] = merged["current-context"] or as_text(content.get("current-context"))
            for kind in KINDS:
                taken = {entry["name"] for entry in merged[f"{kind}s"]}
                merged[f"{kind}s"] += [entry for entry in _entries(content, kind, path) if entry["name"] not in taken]
    return merged


def select(merged: Json, context: str | None, source: str) -> Selected:
    """Return the cluster and user of the named context, or else of the current context.

    `source` names the kubeconfig in error messages.
    """
    name = context or merged["current-context"]
    with located(source):
        if not name:
            raise InputError("no current-context is set; set context, or run `kubectl config use-context`.")
        chosen, _ = _find(merged, "context", name, required=True)
        cluster, _ = _find(merged, "cluster", chosen.get("cluster", ""), required=True)
        user, user_file = _find(merged, "user", chosen.get("user", ""), required=False)  # options may give credentials
    return Selected(cluster, user, name, chosen.get("user", ""), user_file)


def single(context: str, cluster: Json, user: Json) -> Json:
    """Return a kubeconfig with just one context. Fields without a value are left out."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": context, "cluster": {key: value for key, value in cluster.items() if value}}],
        "users": [{"name": context, "user": {key: value for key, value in user.items() if value}}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
        "current-context": context,
    }


def save_auth_provider(selected: Selected) -> None:
    """Write the user's refreshed tokens back to the file that defines the user."""
    content = read(selected.user_file)
    for entry in content["users"]:
        if as_text(entry.get("name")) == selected.user_name:
            entry["user"]["auth-provider"] = selected.user["auth-provider"]
    Path(selected.user_file).write_text(library().safe_dump(content))


def _entries(content: Json, kind: str, path: str) -> Iterable[Json]:
    entries = content.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(_is_entry(entry, kind) for entry in entries):
        raise InputError(f"{kind}s must be a list of mappings, each with a name and a {kind}.")
    file = path and os.path.abspath(path)
    for entry in entries:
        fields = _with_absolute_paths(entry.get(kind) or {}, os.path.dirname(file))
        yield {"name": as_text(entry.get("name")), kind: fields, "file": file}


def _is_entry(entry: Any, kind: str) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(kind) or {}, dict)


def _with_absolute_paths(fields: Json, folder: str) -> Json:
    def absolute(path: str) -> str:
        return os.path.abspath(os.path.join(folder, path))

    paths: Json = {
        key: absolute(fields[key]) for key in PATH_FIELDS if fields.get(key) and isinstance(fields[key], str)
    }
    plugin = fields.get("exec")
    if isinstance(plugin, dict) and os.sep in as_text(plugin.get("command")):  # a bare name is looked up in PATH
        paths["exec"] = {**plugin, "command": absolute(as_text(plugin["command"]))}
    return {**fields, **paths}


def _find(merged: Json, kind: str, name: str, required: bool) -> tuple[Json, str]:
    """Return the fields that the named context, cluster or user sets, and the file that defines it."""
    found = [entry for entry in merged[f"{kind}s"] if entry["name"] == name]
    if len(found) > 1:
        raise InputError(f'the {kind} "{name}" is defined {len(found)} times in one file; remove or rename the others.')
    if not found and required:
        hint = did_you_mean(name, [entry["name"] for entry in merged[f"{kind}s"]])
        raise InputError(f'there is no {kind} "{name}"; see `kubectl config get-contexts`.{hint}')
    if not found:
        return {}, ""
    with located(f'the {kind} "{name}"'):
        fields = {key: _typed(key, value) for key, value in found[0][kind].items() if value not in (None, "")}
    return fields, found[0]["file"]


def _typed(key: str, value: Any) -> Any:
    wanted = FIELD_TYPES.get(key)
    if wanted and not isinstance(value, wanted):
        raise InputError(f"{key} must be {TYPE_NAMES[wanted]}.")
    if key == "as-user-extra" and not all(isinstance(values, list) for values in value.values()):
        raise InputError(f"each value of {key} must be a list.")
    return value if wanted else as_text(value)
