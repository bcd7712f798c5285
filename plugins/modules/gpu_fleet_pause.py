#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet_pause
short_description: Pause disruptive work on a cluster or on chosen nodes, or resume it
version_added: 1.1.0
description:
  - Under a pause no drain, quarantine, forced delete or driver restart starts, in any run.
  - A run gives back the nodes that it has not changed yet, and finishes the others. The next run lifts reservations.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
options:
  nodes:
    description: The nodes to pause. With neither O(nodes) nor O(selector), the whole cluster.
    type: list
    elements: str
  selector:
    description: A label selector for the nodes to work on, in kubectl's syntax or as a mapping. It
      must not be empty.
    type: raw
  state:
    description: Whether to set the pause or to lift it.
    type: str
    choices: [paused, resumed]
    default: paused
  reason:
    description: Why work is paused. Every report shows it.
    type: str
"""

EXAMPLES = r"""
- name: Stop all rollouts
  gpuops.fleet.gpu_fleet_pause:
    reason: change freeze
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.maintenance.pause import run

ARGUMENT_SPEC = argument_spec("gpu_fleet_pause")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
