#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_rollout
short_description: Make all of a node's changes (driver, MIG layout and sharing) in one drain
version_added: 1.1.0
description:
  - Does the work of M(gpuops.fleet.gpu_driver_rollout) and M(gpuops.fleet.mig_config_apply) together. A node that needs
    both is drained once, gets its driver and then its layout, and returns to service once both are verified.
  - It also changes time-slicing and MPS, once M(gpuops.fleet.gpu_operator_values) has published their configs.
  - The budget, the canaries and the handling of failures are those of the two modules.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._pool_driver
  - gpuops.fleet._sharing
  - gpuops.fleet._rollout
  - gpuops.fleet._batches
  - gpuops.fleet._waves
  - gpuops.fleet._health
  - gpuops.fleet._faults
  - gpuops.fleet._reboot
  - gpuops.fleet._acceptance
  - gpuops.fleet._driver_restart
  - gpuops.fleet._mig_method
  - gpuops.fleet._deletions
options:
  only_broken:
    description: Leave drivers that work alone, even if they are outdated.
    type: bool
    default: false
  mig_config:
    description:
      - The MIG config, which is a stock one such as V(all-balanced) or one of C(mig_configs).
      - A pool's own config replaces it.
    type: str
  steps:
    description:
      - Which changes to make. V(driver_rollout) is the driver, V(mig) the MIG layout, and V(sharing)
        time-slicing and MPS. Each includes V(quarantine), which alone only quarantines faulty nodes.
      - The other steps of a converge are accepted and ignored, so that its list of steps can be passed
        as it is.
    type: list
    elements: str
    choices: [quarantine, operator, tolerations, taints, driver_recovery, driver_rollout, mig, sharing]
    default: [driver_rollout, mig, sharing]
"""

EXAMPLES = r"""
- name: Update the driver and slice the GPUs of idle nodes during the night
  gpuops.fleet.gpu_node_rollout:
    mig_config: all-1g.10gb
    allow_driver_restart: true
    max_parallel: 2
    start_before: "05:00"
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.converge.node_rollout import run

ARGUMENT_SPEC = argument_spec("gpu_node_rollout")


def main() -> None:
    run_module(ARGUMENT_SPEC, run, takes_nodes=True)


if __name__ == "__main__":
    main()
