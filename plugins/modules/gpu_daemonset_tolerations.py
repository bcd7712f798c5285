#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_daemonset_tolerations
short_description: Make stand-alone GPU DaemonSets tolerate the fleet's taints
version_added: 1.0.0
description:
  - Adds the fewest tolerations that cover the declared taints, keeping those that exist, and waits until the
    DaemonSets' pods are Ready on the tainted nodes.
  - It refuses a DaemonSet that the GPU Operator or a reconciler such as Flux owns, and gives the change to make there.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._taints
  - gpuops.fleet._tolerated
  - gpuops.fleet._daemonsets
"""

EXAMPLES = r"""
- name: Let the device plugin onto every GPU node group
  gpuops.fleet.gpu_daemonset_tolerations:
    eksctl_config: cluster.yaml
"""

RETURN = r"""
# The values that every module returns are in its notes.
daemonsets:
  description: The C(name) of each DaemonSet that was considered, and whether it C(changed).
  returned: success
  type: list
  elements: dict
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.taints.daemonset_tolerations import run

ARGUMENT_SPEC = argument_spec("gpu_daemonset_tolerations")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
