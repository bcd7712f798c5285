#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _installed
short_description: Start another module from the installed collection. For the collection's own actions
version_added: 1.1.0
description:
  - This module is private, and may change in any release.
  - On the controller, it saves the time that Ansible takes to pack a module, and Python to compile it.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
"""

EXAMPLES = r"""
# The collection's actions choose this module themselves.
"""

import sys

# This is a JSONARGS module: Ansible puts the arguments here and pipes the text to Python. No JSON can end this literal.
# An import statement for any module_utils would make Ansible pack the file instead.
ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""
PACKAGE = "gpuops_fleet"


def main() -> None:
    # A piped script imports from the working directory first, and that is the playbook's folder.
    sys.path[:] = [path for path in sys.path if path not in ("", ".")]
    import json

    try:
        _start()
    except Exception as error:  # as Ansible's wrapper of a packed module does
        import traceback

        print(json.dumps({"failed": True, "msg": str(error), "exception": traceback.format_exc()}))
        sys.exit(1)


def _start() -> None:
    import gc
    import io
    import json
    import os
    from importlib import import_module

    gc.set_threshold(100_000)  # imports leave no cycles to collect
    arguments = json.loads(ARGUMENTS)
    request = arguments.pop("_gpuops_installed")
    folders = {name: os.fsdecode(bytes.fromhex(path)) for name, path in request["folders"].items()}
    _add_package("ansible", folders["ansible"])
    _add_package(PACKAGE, folders["plugins"])
    chosen, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    bytecode = import_module(f"{PACKAGE}.plugin_utils._bytecode")
    sys.dont_write_bytecode = chosen
    bytecode.keep(PACKAGE, folders["bytecode"])

    # AnsibleModule reads its arguments from stdin when nothing has packed it.
    arguments["_ansible_module_name"] = f"gpuops.fleet.{request['module']}"
    sys.stdin = io.TextIOWrapper(io.BytesIO(json.dumps({"ANSIBLE_MODULE_ARGS": arguments}).encode()))
    import_module(f"{PACKAGE}.modules.{request['module']}").main()


def _add_package(name: str, folder: str) -> None:
    """Make the folder importable under the name, whatever the task's environment says about Python's path."""
    sys.modules[name] = package = type(sys)(name)
    package.__path__, package.__file__ = [folder], f"{folder}/__init__.py"


if __name__ == "__main__":
    main()
