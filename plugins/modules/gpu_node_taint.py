#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_taint
short_description: Converge the taints and labels of GPU nodes
version_added: 1.0.0
description:
  - Sets or removes taints on any number of nodes. A taint's identity is its key and its effect.
  - It also keeps O(labels), in the same write.
  - Every write carries the node's version, so a taint that someone else adds meanwhile is never lost.
  - Each new taint is first tested against the DaemonSets that run, or will run, on the node. One refusal stops every
    write.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._taints
  - gpuops.fleet._tainting
options:
  state:
    description: V(absent) removes the taints, whoever set them. The effect and the value may then
      be left out.
    type: str
    choices: [present, absent]
    default: present
  watch:
    description:
      - How long to keep following nodes afterwards, tainting each that is new or relabelled.
      - Check mode does not watch.
    type: str
"""

EXAMPLES = r"""
- name: Keep ordinary pods off the GPU pools
  gpuops.fleet.gpu_node_taint:
    selector: k8s.scaleway.com/pool-name in (gpu, gpu-training)
    taints: ["nvidia.com/gpu=true:NoSchedule"]

- name: Taint every GPU node with its model
  gpuops.fleet.gpu_node_taint:
    taints:
      - {key: nvidia.com/gpu.product, value_from_label: nvidia.com/gpu.product, effect: NoSchedule}
    watch: 1h
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.taints.node_taint import run

ARGUMENT_SPEC = argument_spec("gpu_node_taint")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
