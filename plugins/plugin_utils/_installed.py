# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""When and how a module runs from the installed collection, through the module `_installed`, and is not packed."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import ansible
from ansible import constants
from ansible.errors import AnsibleError

MODULE = "gpuops.fleet._installed"
BYTECODE = os.path.join(constants.ANSIBLE_HOME, "gpuops.fleet", "bytecode")


def uses_own_python(task: Any, templar: Any, variables: Mapping[str, Any]) -> bool:
    """Return whether the host that runs the task names the controller's own interpreter."""
    of_host = variables["ansible_delegated_vars"][task.delegate_to] if task.delegate_to else variables
    try:
        named = templar.template(constants.config.get_config_value("INTERPRETER_PYTHON", variables=of_host))
    except AnsibleError:
        return False  # Ansible reports it when it packs the module
    return str(named).strip() == sys.executable


def can_carry(arguments: Mapping[str, Any]) -> bool:
    """Return whether the arguments would arrive unchanged. Ansible replaces one word anywhere in a JSONARGS module."""
    return "syslog.LOG_USER" not in str(arguments)


def arguments_for(module: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with which `_installed` runs the module."""
    folders = {
        "plugins": os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
        "ansible": os.path.abspath(ansible.__path__[0]),
        "bytecode": BYTECODE,
    }
    # As bytes, because the task's environment may give the module another encoding of file names.
    place = {name: os.fsencode(path).hex() for name, path in folders.items()}
    return {**arguments, "_gpuops_installed": {"module": module, "folders": place}}
