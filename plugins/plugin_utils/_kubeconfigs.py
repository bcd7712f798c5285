# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Handles kubeconfigs that only Ansible's controller can read: vaulted files, and paths relative to the shell."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.parsing.vault import is_encrypted_file

from ..module_utils._common.errors import InputError
from ..module_utils._kube.auth import kubeconfig


def decrypted(given: Any, loader: Any) -> Any:
    """Return the value for the option kubeconfig, decrypted and merged into a mapping if one of its files is vaulted.

    A mapping is used so that no unencrypted copy is written to disk.
    """
    paths = kubeconfig.split(given) if isinstance(given, str) else []
    if not any(map(_is_vaulted, paths)):
        return given
    return kubeconfig.merge({path: _content(path, loader) for path in paths})


def make_paths_absolute(environ: MutableMapping[str, str]) -> None:
    """Make the paths in the kubeconfig variables absolute, so that a module reads the same files as kubectl.

    A module runs in the playbook's folder, not in the user's working directory.
    """
    for name in ("KUBECONFIG", "K8S_AUTH_KUBECONFIG"):
        if paths := kubeconfig.split(environ.get(name, "")):
            environ[name] = os.pathsep.join(map(os.path.abspath, paths))


def _content(path: str, loader: Any) -> Any:
    if not _is_vaulted(path):
        return kubeconfig.read(path)
    try:
        return loader.load_from_file(path, unsafe=True) or {}
    except AnsibleParserError:  # the error's text may quote a token
        raise InputError(f"The kubeconfig {path} cannot be decrypted as YAML; try `ansible-vault view`.") from None


def _is_vaulted(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(is_encrypted_file(file))
    except OSError:  # reading the file will report the error
        return False
