#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet_info
short_description: Get facts and a diagnosis for each GPU node
version_added: 1.0.0
description:
  - Follows each node's chain from the kubelet to its allocatable GPUs, and reports the earliest broken link as a
    finding.
  - Findings do not fail the task. Logs and Events are read only for pods that are not healthy.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._sharing
  - gpuops.fleet._health
options:
  mig_config:
    description: The declared MIG config, for the progress in C(goals).
    type: str
    version_added: 1.1.0
  warn:
    description: Whether findings of the severity V(warning) are also printed as Ansible's warnings.
    type: bool
    default: true
    version_added: 1.1.0
  detailed:
    description: Return more facts about each node, and do not shorten long lists. On a large fleet
      the result can outgrow an AWX event, so use it with C(no_log).
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Look at the fleet
  gpuops.fleet.gpu_fleet_info:
  register: fleet
"""

RETURN = r"""
# The values that every module returns are in its notes.
gpu_nodes:
  description:
    - For each node, its C(name), C(ready), C(cordoned), C(product), C(gpus), C(resources), C(driver_version),
      C(driver_outdated), C(mig_config), C(taints) and C(rollout) record.
    - C(supply) is how its GPUs reach pods, one of V(device-plugin), V(dra), V(hami), V(volcano), V(passthrough),
      V(vgpu), V(declared) and V(unknown). Under DRA, C(resources) counts its devices by device class.
    - C(driver_version) is the version that is loaded, where the node reports one.
    - C(health) is V(healthy), V(no-gpu), or the id of its finding.
    - C(hardware) is the verdict on its GPUs, one of V(healthy), V(suspect), V(faulty) and V(unknown).
    - With O(detailed), also its C(pools), C(address), C(os) and C(kernel); C(hardware_evidence), the sentences behind
      the verdict; C(mig_layout), the slices that its selected config gives each GPU; and C(mig_in_place), whether its
      resources show them. A C(rollout) record then also says what the node C(waits_for).
  returned: success
  type: list
  elements: dict
goals:
  description: For each driver version, declared MIG config or sharing, and work that a run has begun, its C(goal),
    how many nodes are C(done), C(in_progress), C(reserved), C(failed) and C(pending), and whether it is C(stopped).
  returned: success
  type: list
  elements: dict
  version_added: 1.1.0
runs:
  description: The C(id) of each run that is alive, C(since) when, and the C(nodes) that it is working on.
  returned: success
  type: list
  elements: dict
  version_added: 1.1.0
operator:
  description: Whether it is C(installed), and then its C(namespace), C(release), C(version), C(driver_version),
    C(auto_upgrade) and C(mig_strategy).
  returned: success
  type: dict
cluster_id:
  description: The value that O(cluster_id) guards.
  returned: success
  type: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.converge.fleet_info import run

ARGUMENT_SPEC = argument_spec("gpu_fleet_info")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
