#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_reboot
short_description: Roll a reboot over chosen nodes, without SSH
version_added: 1.1.0
description:
  - Drains each node within the budget, reboots it through a privileged pod, waits for a new boot ID, verifies its GPUs
    and returns it to service. The first node is a canary.
  - A node is rebooted once, however often the task is killed and run again.
  - It needs O(nodes) or O(selector), and O(reboot_method=pod). Busy nodes are skipped unless O(drain.busy) says
    otherwise.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._rollout
  - gpuops.fleet._batches
  - gpuops.fleet._waves
  - gpuops.fleet._health
  - gpuops.fleet._reboot
  - gpuops.fleet._acceptance
  - gpuops.fleet._mig_method
  - gpuops.fleet._deletions
options:
  reason:
    description:
      - Why the nodes are rebooted. No node is rebooted twice for the same reason, so the task can
        run on a schedule.
      - Without a reason, runs with the same selection count as one until all of its nodes are done.
        The next run then reboots them again.
    type: str
"""

EXAMPLES = r"""
- name: Boot the patched kernel on each training node once its jobs have ended
  gpuops.fleet.gpu_node_reboot:
    selector: pool=training
    reason: kernel 6.8.0-90
    reboot_method: pod
    drain:
      busy: reserve
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.hardware.node_reboot import run

ARGUMENT_SPEC = argument_spec("gpu_node_reboot")


def main() -> None:
    run_module(ARGUMENT_SPEC, run, takes_nodes=True)


if __name__ == "__main__":
    main()
