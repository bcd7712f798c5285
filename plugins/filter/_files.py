# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A filter that chooses the file which a playbook writes for one host. For internal use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Callable


def own_file(
    given: Any, default: str, variable: str, host: str, hosts: Sequence[str], hostvars: Mapping[str, Any]
) -> str:
    """Return the host's path. If other hosts have the same, the host's name goes before the file's.

    The path is absolute, because a module runs in the playbook's folder.
    """
    of_play = "" if variable in hostvars[host] else given
    paths = {name: _absolute(hostvars[name].get(variable, of_play), default) for name in hosts}
    own = _absolute(given, default)
    if all(path != own for name, path in paths.items() if name != host):
        return own
    folder, name = os.path.split(own)
    return os.path.join(folder, f"{host.replace('/', '_')}-{name}")


def _absolute(path: Any, default: str) -> str:
    return os.path.realpath(os.path.expanduser(str(path or "").strip() or default))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_own_file": own_file}
