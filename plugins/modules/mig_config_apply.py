#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: mig_config_apply
short_description: Select a MIG config, and prove the layout
version_added: 1.0.0
description:
  - Checks the config against each node's GPU model and the cluster's MIG strategy, before any node is disturbed.
  - Drains each node that needs it, applies the config, and returns the node to service once its allocatable resources
    are exactly what the definition gives. The manager's C(success) label alone proves nothing.
  - A layout that was lost, a definition that was edited, and a manager that is stuck are repaired in the same way.
  - Nodes whose GPUs cannot do MIG are skipped.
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
  - gpuops.fleet._faults
  - gpuops.fleet._reboot
  - gpuops.fleet._acceptance
  - gpuops.fleet._deletions
options:
  max_deletions:
    description: How many stuck pods one converge, or one task on its own, may force-delete.
    type: int
    default: 10
    version_added: 1.1.0
  stuck_for:
    description: How far past its deletion deadline a pod must be, by the API server's clock, before
      it is force-deleted.
    type: str
    default: '120'
    version_added: 1.1.0
  config:
    description: The name of a config that the nodes' MIG manager knows. Needed unless O(pools) name
      theirs.
    type: str
    aliases: [mig_config]
  method:
    description:
      - How the layout is changed.
      - V(label) sets the node's label, or restarts its manager if the label is already right.
      - V(exec) pauses the operands that hold the GPUs, and runs C(nvidia-mig-parted) in the manager's
        pod. Use it where the manager hangs, as on Talos. It needs the permission to exec there.
    type: str
    choices: [label, exec]
    default: label
    aliases: [mig_method]
"""

EXAMPLES = r"""
- name: Slice the notebook pool's GPUs, leaving busy nodes for a later run
  gpuops.fleet.mig_config_apply:
    selector: {k8s.scaleway.com/pool-name: gpu-notebooks}
    config: all-1g.10gb
"""

RETURN = r"""
# The values that every module returns are in its notes.
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.converge.node_rollout import run_mig as run

ARGUMENT_SPEC = argument_spec("mig_config_apply")


def main() -> None:
    run_module(ARGUMENT_SPEC, run, takes_nodes=True)


if __name__ == "__main__":
    main()
