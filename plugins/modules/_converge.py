#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _converge
short_description: Plan and run the steps of a converge. For the collection's own roles
version_added: 1.1.0
description:
  - This module is private, and may change in any release. Use the role C(gpuops.fleet.converge).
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
  plan_out:
    description: In check mode, a file on the controller to save the plan to. The plan also becomes
      an artifact of the AWX job. With V(artifact), no file is written.
    type: str
  plan_in:
    description:
      - A saved plan, as a file on the controller, or V(artifact) for that of an earlier job of the
        AWX workflow.
      - The run does only what the plan holds, and evicts only the workloads that it names. Another
        cluster or changed input is refused.
    type: raw
"""

EXAMPLES = r"""
- name: Converge
  gpuops.fleet._converge:
    fleet_variables: true
"""

RETURN = r"""
# The values that every module returns are in its notes.
details:
  description: A temporary file on the controller with the last plan and the result of each step, for the report.
  returned: unless the input is invalid
  type: str
"""

from ..module_utils._ansible.converge import run_converge
from ..module_utils._config.specs import argument_spec

ARGUMENT_SPEC = argument_spec("_converge")


def main() -> None:
    run_converge(ARGUMENT_SPEC)


if __name__ == "__main__":
    main()
