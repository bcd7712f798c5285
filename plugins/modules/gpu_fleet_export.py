#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet_export
short_description: Write a fleet file for the cluster as it is
version_added: 1.1.0
description:
  - Writes a short, commented file with the cluster's pools, their taints, MIG layouts, sharing and drivers, and the
    values that were set in the GPU Operator's Helm release. It only reads the cluster.
  - It leaves out secrets, other controllers' taints, and whatever a pool's nodes disagree on. A converge of a healthy
    fleet on that file writes nothing.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
options:
  export_dest:
    description: The fleet file to write. A file that exists with other content is not overwritten.
    type: path
    default: fleet.yml
"""

EXAMPLES = r"""
- name: Write a first fleet file
  gpuops.fleet.gpu_fleet_export:
    export_dest: /srv/gpus/fleet.yml
"""

RETURN = r"""
# The values that every module returns are in its notes.
path:
  description: The absolute path of the file.
  returned: once the cluster was read
  type: str
text:
  description: The fleet file, also in check mode and when another file is in the way.
  returned: once the cluster was read
  type: str
pool_names:
  description: The names of its pools.
  returned: once the cluster was read
  type: list
  elements: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.export.fleet_export import run

ARGUMENT_SPEC = argument_spec("gpu_fleet_export")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
