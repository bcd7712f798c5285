#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: stuck_pod_breaker
short_description: Break operand deadlocks where that disturbs no workload
version_added: 1.0.0
description:
  - Force-deletes GPU Operator pods that are overdue in Terminating, which the driver and MIG managers would wait for.
  - It deletes by UID, only on Ready nodes, and a driver pod or a user's pod only on request.
  - It restores C(nvidia.com/gpu.deploy.*) labels that a manager left paused, to the values that they had.
  - A freed driver manager evicts GPU pods and lifts the cordon, so a busy or cordoned node is skipped.
    M(gpuops.fleet.gpu_driver_rollout) frees those after a drain.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._deletions
  - gpuops.fleet._breaker
"""

EXAMPLES = r"""
- name: Free nodes whose operands have been stuck for ten minutes
  gpuops.fleet.stuck_pod_breaker:
    stuck_for: 10m
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.driver.stuck_pods import run

ARGUMENT_SPEC = argument_spec("stuck_pod_breaker")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
