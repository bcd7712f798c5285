#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_driver_rollout
short_description: Bring every GPU node to a current, working driver
version_added: 1.0.0
description:
  - Replaces outdated driver pods, and frees deadlocked ones. Each node is drained, held cordoned against NVIDIA's
    driver manager, and released once its driver, validator and resources are verified.
  - One canary goes first for each operating system and kernel. A node that fails stays cordoned with its cause
    recorded, and stops the rollout, in later runs too.
  - A pool with a C(driver) gets an NVIDIADriver of its own, and its nodes move to that one by one.
  - With C(driver.upgradePolicy.autoUpgrade) on, the operator's own controller upgrades the nodes. This module waits for
    it, breaks deadlocks, retries failed nodes whose cause is gone, and fails when the upgrade is stuck.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._pool_driver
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
  stuck_for:
    description: How far past its deletion deadline a pod must be, by the API server's clock, before
      it is force-deleted.
    type: str
    default: '120'
    version_added: 1.1.0
  only_broken:
    description: Leave drivers that work alone, even if they are outdated.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Roll the driver over idle nodes during the night
  gpuops.fleet.gpu_driver_rollout:
    allow_driver_restart: true
    max_parallel: 2
    start_before: "05:00"
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.converge.node_rollout import run_driver as run

ARGUMENT_SPEC = argument_spec("gpu_driver_rollout")


def main() -> None:
    run_module(ARGUMENT_SPEC, run, takes_nodes=True)


if __name__ == "__main__":
    main()
