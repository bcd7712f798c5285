#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_support_bundle
short_description: Write one archive for a vendor's ticket
version_added: 1.1.0
description:
  - Collects findings, hardware evidence, objects, Events and logs of the GPU stack. It only reads the cluster.
  - It covers the nodes that O(nodes) or O(selector) choose, or else those with findings, and 50 at most.
  - It holds no Secret and no spec of a user's pod, and hides the secrets that it recognises. Its C(README.txt) says
    what was cut or could not be read.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
options:
  support_bundle_dest:
    description: The archive to write, as a gzipped tar file that only its owner can read. It replaces
      an earlier one.
    type: path
    default: gpu-support-bundle.tar.gz
  support_bundle_size:
    description: The most that the archive may hold before compression, from V(64Ki) to V(1Gi). What
      is left out is listed in the archive.
    type: str
    default: 20Mi
"""

EXAMPLES = r"""
- name: Collect the evidence on one node
  gpuops.fleet.gpu_support_bundle:
    nodes: [h100-7]
    support_bundle_dest: /srv/tickets/h100-7.tar.gz
"""

RETURN = r"""
# The values that every module returns are in its notes.
path:
  description: The absolute path of the archive.
  returned: success
  type: str
bundled_nodes:
  description: The nodes that it covers.
  returned: success
  type: list
  elements: str
nodes_left_out:
  description: How many further nodes were chosen or show trouble.
  returned: success
  type: int
size:
  description: The archive's size in bytes, after compression.
  returned: success, except in check mode
  type: int
incomplete_files:
  description: How many files were cut, left out or could not be read.
  returned: success, except in check mode
  type: int
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.bundle.support_bundle import run

ARGUMENT_SPEC = argument_spec("gpu_support_bundle")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
