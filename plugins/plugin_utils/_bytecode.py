# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeps the collection's bytecode between runs. Ansible's own loader compiles each file anew in every process.

The bytecode goes to a folder of its own, because the collection may be read-only, and `ansible-galaxy collection
verify` takes a `__pycache__` for a modification. Python decides when it is stale, and does without if it cannot write.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType


def keep(package: str, folder: str) -> None:
    """From now on, load what is below `package` with Python's own loader, and keep the bytecode in `folder`."""

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType | None:
            chosen, sys.pycache_prefix = sys.pycache_prefix, sys.pycache_prefix or folder
            try:
                return super().get_code(fullname)
            finally:
                sys.pycache_prefix = chosen

    class Finder:
        def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
            if not path or not fullname.startswith(f"{package}."):
                return None
            return FileFinder(path[0], (Loader, [".py"])).find_spec(fullname)

    sys.meta_path.insert(0, Finder())
