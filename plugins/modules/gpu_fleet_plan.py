#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet_plan
short_description: Work out what a converge would do
version_added: 1.0.0
description:
  - Checks a fleet's declaration, reads the cluster once, and predicts every step, each assuming those before it.
  - Its options are the fleet file's variables without the prefix C(gpu_fleet_).
  - It never writes. In check mode it reports a change if a converge would make one.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._pool_driver
  - gpuops.fleet._sharing
  - gpuops.fleet._taints
  - gpuops.fleet._tolerated
  - gpuops.fleet._daemonsets
  - gpuops.fleet._tainting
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
  - gpuops.fleet._breaker
  - gpuops.fleet._operator
options:
  done:
    description: The steps that this converge has run. The plan first waits for the cluster to finish
      reacting to the last one.
    type: list
    elements: str
  settle_timeout:
    description: How long a plan waits for the cluster to finish reacting to the previous step.
    type: str
    default: 30m
"""

EXAMPLES = r"""
- name: Plan from the gpu_fleet_* variables
  gpuops.fleet.gpu_fleet_plan:
    fleet_variables: true
  register: plan
"""

RETURN = r"""
# The values that every module returns are in its notes.
steps:
  description: The steps that have work to do, in their order.
  returned: unless the input is invalid
  type: list
  elements: str
next_step:
  description:
    - The step to run now, or null.
    - For the step V(quarantine) it is V(driver_rollout), whose module writes quarantines.
  returned: unless the input is invalid
  type: str
next_steps:
  description: The steps that run together now. The driver, the MIG layouts and sharing are one rollout.
  returned: unless the input is invalid
  type: list
  elements: str
batches:
  description:
    - The nodes that go out together, in their order, each with its C(nodes), C(gpus), C(changes) and C(jobs).
      C(waits) is the reason code of a batch that would not start in this run, or null.
    - A job has a C(name), an C(action) of V(wait) or V(evict), its number of C(nodes), and the times C(running_since),
      C(ends_by) and C(evicted_after).
  returned: in check mode, if a node needs a drain
  type: list
  elements: dict
  version_added: 1.1.0
estimate:
  description: C(most_nodes_out) and C(most_gpus_out) at once, and the C(seconds) that this run should take, with their
    C(basis).
  returned: with RV(batches)
  type: dict
  version_added: 1.1.0
refused:
  description: Whether an error in the declaration stops every step.
  returned: unless the input is invalid
  type: bool
changed_values:
  description: The paths of the operator's values that change.
  returned: when Helm has work to do
  type: list
  elements: str
only_broken:
  description: Whether the driver step is to replace only broken pods, as in a recovery.
  returned: unless the input is invalid
  type: bool
started_at:
  description: When the maintenance window began.
  returned: unless the input is invalid
  type: float
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.converge.fleet_plan import run

ARGUMENT_SPEC = argument_spec("gpu_fleet_plan")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
