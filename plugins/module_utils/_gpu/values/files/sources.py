"""Values files in the form in which Ansible's controller passes them to a module: as text, with the files they name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Callable

from ...._common.documents import load_documents
from ...._common.errors import InputError, located
from ...._kube.helm.tree import merge
from ...._kube.objects import Json
from .forms import NAMING_FILES
from .wrappers import Found, chosen_release, find_values

NOT_READ = "src: files are read on the controller, so call this module by its full name."


def source_of(path: str, key: str | None, read: Callable[[str], str]) -> Json:
    """Return the file at `path` as an entry of the option `src`. `read` returns a file's text."""
    text = read(path)
    names: Sequence[str] = ()
    if NAMING_FILES.search(text):
        with suppress(InputError):  # the module reports what is wrong with the text
            names = chosen_release(load_documents(text, keep_empty=True), key).files
    with located(path):
        return {
            "path": path,
            "text": text,
            "named": {path_beside(path, name): read(path_beside(path, name)) for name in names},
        }


def path_beside(manifest: str, name: str) -> str:
    """Return the path of a file that a manifest names, which is relative to the manifest's folder."""
    return os.path.join(os.path.dirname(manifest), name)


def texts_of(sources: Sequence[Any]) -> dict[str, str]:
    """Return the text of each file by its path, including the files that the manifests name."""
    if not all(isinstance(source, dict) and source.keys() - {"named"} == {"path", "text"} for source in sources):
        raise InputError(NOT_READ)
    named = {path: text for source in sources for path, text in source.get("named", {}).items()}
    return {**named, **{source["path"]: source["text"] for source in sources}}


def values_of(paths: Sequence[str], texts: Mapping[str, str], key: str | None) -> dict[str, Found]:
    """Return the operator's values in each file, by path. A file that is given twice counts at its last position."""
    files: dict[str, Found] = {}
    for path in paths:
        files.pop(path, None)
        with located(path):
            files[path] = _values_in(path, texts, key, merge(*(found.values for found in files.values())))
    return files


def _values_in(path: str, texts: Mapping[str, str], key: str | None, earlier: Json) -> Found:
    def read(name: str) -> str:
        if path_beside(path, name) not in texts:
            raise InputError(NOT_READ)
        return texts[path_beside(path, name)]

    return find_values(load_documents(texts[path], keep_empty=True), key, read, earlier)
