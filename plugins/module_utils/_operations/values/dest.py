"""Writes values to `dest`, a file that the user maintains, for GitOps and Terraform."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._common.documents import decode, encoding_of, load_documents
from ..._common.errors import InputError, located
from ..._common.outcome import Change, Finding, Outcome, Severity
from ..._common.secrets import find_secrets, redact
from ..._common.sizes import read_small
from ..._common.splicing import edited, is_same
from ..._common.text import listed
from ..._gpu.values.additions.mig import embedded_as_text
from ..._gpu.values.chart.keys import NFD
from ..._gpu.values.chart.policy import as_spec
from ..._gpu.values.files.sources import path_beside, values_of
from ..._gpu.values.files.wrappers import Found, find_values
from ..._kube.helm.tree import changed_paths, differences, merge, without
from ..._kube.objects import Json
from .request import Request

NOT_EDITED = "dest-not-edited"


@dataclass(frozen=True)
class Edit:
    """The new content of `dest`, ready to be written."""

    path: Path
    content: bytes
    has_secrets: bool

    def write(self) -> None:
        """Replace the file atomically, keeping its permissions.

        A new file with secrets is readable only by its owner.
        """
        try:
            with tempfile.TemporaryDirectory(dir=self.path.parent, prefix=".gpuops-") as folder:
                with open(draft := Path(folder, self.path.name), "wb") as file:
                    file.write(self.content)
                    file.flush()
                    os.fsync(file.fileno())
                if self.path.exists():
                    shutil.copymode(self.path, draft)
                elif self.has_secrets:
                    draft.chmod(0o600)
                draft.replace(self.path)
        except OSError as error:
            raise InputError(f"dest: cannot write {self.path} ({error.strerror}).") from None


def plan_edit(request: Request, values: Json, additions: Json, outcome: Outcome) -> Edit | None:
    """Return the edit that puts `values` into dest, or None if no edit is needed or possible.

    `additions` is what `values` has beyond its source. The edited text is read back as its tool would read it, and is
    accepted only if it then gives the wanted values.
    """
    path = Path(str(request.dest)).resolve()

    def leave_out(message: str, remedy: str, change: Json) -> None:
        hidden = redact(change, found.values, wanted)
        outcome.note(Finding(NOT_EDITED, Severity.WARNING, str(path), message, remedy, hidden))

    with located(f"dest: {request.dest}"):
        content = _read(path)
        text = decode(content)
        found = _found_in(text, request)
        wanted = _wanted(request, path, found.values, values, additions)
        of_nfd = {key: wanted[key] for key in (NFD, "nfd") if found.is_policy and key in wanted}
        wanted = without(wanted, *of_nfd)
        old, new = differences(found.values, wanted)
        changed = _with_values(text, found, wanted) if old or new else text
        if lost := changed_paths(_found_in(changed, request).values, wanted):
            leave_out(*_obstacle(found, lost), merge(new, of_nfd))
            return None
        _require_in_force(request, path, changed, values, ignored=list(of_nfd))
    if of_nfd:
        remedy = "Set fix_values in the NFD operator's NodeFeatureDiscovery object."
        leave_out("A ClusterPolicy has no field for Node Feature Discovery.", remedy, of_nfd)
    if changed == text and path.exists():
        return None
    outcome.changed = True
    outcome.diff.append(Change(f"the file {request.dest}", *redact([old, new], found.values, wanted)))
    return Edit(path, (changed or "{}\n").encode(encoding_of(content)), has_secrets=any(find_secrets(wanted)))


def _read(path: Path) -> bytes:
    content = _content(str(path)) if path.exists() or not path.parent.is_dir() else b""
    if content.startswith(b"$ANSIBLE_VAULT"):
        raise InputError("is encrypted, and would be written in the clear; choose another file.")
    return content


def _content(path: str) -> bytes:
    try:
        return read_small(path)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}).") from None


def _found_in(text: str, request: Request) -> Found:
    """Return the values that dest would hold if it had this text."""

    def read(name: str) -> str:
        path = path_beside(str(request.dest), name)
        with located(f"the file {name}"):
            return request.texts[path] if path in request.texts else decode(_content(path))

    return find_values(load_documents(text, keep_empty=True), request.values_key, read, may_be_absent=True)


def _paths_in_src(request: Request, path: Path) -> list[str]:
    """Return the paths by which src, or a manifest in src, refers to this file."""
    return [source for source in request.texts if Path(source).resolve() == path]


def _wanted(request: Request, path: Path, own: Json, values: Json, additions: Json) -> Json:
    """Return the values that dest should hold.

    A file that is one layer among others gets only the additions, because the release may hold secrets that came from
    elsewhere.
    """
    is_new = not path.exists()
    if is_new and not request.files and set(find_secrets(values)) - set(find_secrets(additions)):
        raise InputError("a new file would get secrets from the release; create it empty to get only the change.")
    return values if is_new or (request.files and not _paths_in_src(request, path)) else merge(own, additions)


def _obstacle(found: Found, lost: Sequence[str]) -> tuple[str, str]:
    """Return why the keys in `lost` cannot be changed in the file, and the remedy."""
    if found.place is None:
        return "Its values are inside a string or in parameters, which we do not edit.", "Add fix_values to them."
    if found.is_policy:
        return f"A ClusterPolicy has no field for {listed(lost)}.", "Add fix_values by hand, with any ConfigMap."
    message = f"A parameter, or another of the release's sets of values, would overrule a change to {listed(lost)}."
    return message, "Add fix_values there, or make the file that holds those values the dest."


def _require_in_force(request: Request, path: Path, changed: str, values: Json, ignored: Sequence[str]) -> None:
    """Raise InputError if dest is one of the source files, and the sources would not give `values` after the edit."""
    if src_paths := _paths_in_src(request, path):
        files = values_of(
            list(request.files), {**request.texts, **dict.fromkeys(src_paths, changed)}, request.values_key
        )
        result = embedded_as_text(merge(*(found.values for found in files.values())))
        if lost := changed_paths(without(result, *ignored), without(values, *ignored)):
            raise InputError(
                f"a later file in src, or the manifest that names this file, would override {listed(lost)}; "
                "make that one the dest."
            )


def _with_values(text: str, found: Found, wanted: Json) -> str:
    if found.place is None:
        return text
    old, new = (as_spec(side) if found.is_policy else side for side in (found.values, wanted))
    return edited(text, _changed_at(load_documents(text, keep_empty=True) or [None], found.place, old, new))


def _changed_at(holder: Any, place: Sequence[Any], old: Json, new: Json) -> Any:
    """Return a copy of `holder` with the change from `old` to `new` made at `place`.

    It is a copy because a YAML alias may share any part. An index just past the end of a list adds an item.
    """
    if not place:
        return _changed(holder, old, new)
    step = place[0]
    if isinstance(step, int):
        items = holder or []
        return [
            *items[:step],
            _changed_at(items[step] if items[step:] else None, place[1:], old, new),
            *items[step + 1 :],
        ]
    return {**(holder or {}), step: _changed_at((holder or {}).get(step), place[1:], old, new)}


def _changed(held: Any, old: Json, new: Json) -> Json:
    """Return the mapping `held` with the change from `old` to `new` applied.

    `held` may have only some of the keys of `old` and `new`, because other layers may hold the rest.
    """
    own = held if isinstance(held, dict) else {}
    result = {key: value for key, value in own.items() if key in new or key not in old}
    for key, value in new.items():
        if key not in old or not is_same(old[key], value):
            is_nested = isinstance(old.get(key), dict) and isinstance(value, dict)
            result[key] = _changed(result.get(key), old[key], value) if is_nested else value
    return result
