# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeps the collection's bytecode between runs. Ansible's own loader compiles each file anew in every process.

The bytecode goes to a folder of its own, because the collection may be read-only. An entry holds the hash of its
source, since an image's files can change and keep their size and time. Without a usable entry, the source is compiled.
"""

from __future__ import annotations

import marshal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType
from typing import cast


def keep(package: str, folder: str) -> None:
    """From now on, load what is below `package` with Python's own loader, and keep the bytecode in `folder`."""
    prefix, suffix = sys.pycache_prefix or folder, f"{sys.implementation.cache_tag}.opt-{sys.flags.optimize}.pyc"

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            source, entry = self.get_data(self.path), f"{prefix}/{self.path}.{suffix}"
            header = MAGIC_NUMBER + source_hash(source)
            with suppress(OSError, EOFError, ValueError):  # the last two for an entry that a full disk cut short
                if (kept := self.get_data(entry)).startswith(header):
                    return cast("CodeType", marshal.loads(kept[len(header) :]))
            code = self.source_to_code(source, self.path)
            if not sys.dont_write_bytecode:
                self.set_data(entry, header + marshal.dumps(code))
            return code

    class Finder:
        def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
            if not path or not fullname.startswith(f"{package}."):
                return None
            return FileFinder(path[0], (Loader, [".py"])).find_spec(fullname)

    sys.meta_path.insert(0, Finder())
