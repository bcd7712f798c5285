"""Extracts MIG definitions from the different documents in which users keep them."""

from __future__ import annotations

from typing import Any

from ..._common.documents import load_documents
from ..._common.errors import InputError, located
from ..._kube.helm.tree import lookup
from .config import FILE_KEY, Definition, parse_definitions, parse_document


def read_definitions(given: Any) -> dict[str, Definition]:
    """Return the MIG definitions in `given`, by name.

    `given` is a mapping of definitions, a mig-parted file, a ConfigMap or the operator's values, either parsed or as
    YAML text.
    """
    if isinstance(given, (str, bytes)):
        return _from_text(given)
    if not isinstance(given, dict):
        raise InputError("must be a mapping from config names to layouts, or a file that holds them.")
    if "kind" in given:
        if given["kind"] != "ConfigMap":
            raise InputError(f"NVIDIA's MIG manager reads no {given['kind']}; give its ConfigMap or its config file.")
        return _from_files("data", given.get("data"))
    if "migManager" in given:
        return _from_files("migManager.config.data", lookup(given, "migManager.config.data"))
    if FILE_KEY in given:
        return _from_files("", given)
    return parse_document({"version": "v1", **given}) if "mig-configs" in given else parse_definitions(given)


def _from_text(text: str | bytes) -> dict[str, Definition]:
    documents = load_documents(text)
    if len(documents) > 1:  # a ConfigMap among other manifests
        documents = [document for document in documents if "mig-configs" in str(document)]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError("must hold exactly one YAML mapping with MIG configs.")
    return read_definitions(documents[0])


def _from_files(where: str, files: Any) -> dict[str, Definition]:
    if not isinstance(files, dict) or (FILE_KEY not in files and len(files) != 1):
        raise InputError(f"{where}: must have the key {FILE_KEY}, with the MIG configs.")
    key = FILE_KEY if FILE_KEY in files else next(iter(files))
    with located(f"{where}.{key}".lstrip(".")):
        return read_definitions(files[key])
