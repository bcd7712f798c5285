# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs before any action is imported, so that all they import comes from cached bytecode."""

from __future__ import annotations

from ..plugin_utils import _bytecode as bytecode
from ..plugin_utils._installed import BYTECODE

for _folder in ("module_utils", "plugin_utils"):
    bytecode.keep(f"{__name__.rpartition('.')[0]}.{_folder}", BYTECODE)
