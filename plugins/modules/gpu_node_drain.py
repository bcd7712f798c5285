#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_drain
short_description: Hold nodes out of service, and return them once their GPUs work
version_added: 1.0.0
description:
  - Judges every pod before it cordons a node, evicts them side by side, and records why the node is held.
  - It never skips. A node that it did not drain fails the task, and more nodes than O(max_unavailable) has room for are
    refused before the first is touched.
  - It needs O(nodes) or O(selector).
author:
  - The gpuops.fleet contributors
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._rollout.for_holds
  - gpuops.fleet._mig_method
  - gpuops.fleet._deletions
options:
  state:
    description:
      - V(drained) cordons and empties the nodes within the budget, and holds them.
      - V(cordoned) holds them at once. It evicts nothing, and no budget, pause or window refuses it.
      - V(uncordoned) returns held, failed and interrupted nodes to service, and clears their failures.
    type: str
    choices: [drained, cordoned, uncordoned]
    default: drained
  reason:
    description:
      - Why the nodes are held. Every report shows it, and a node can be held for several reasons.
      - Giving one for a failed node acknowledges the failure, so that the rollout can go on with the rest.
    type: str
  at_once:
    description: How many nodes this task and others beside it drain together, as under C(serial). More than
      O(max_unavailable) is refused in each of them.
    type: int
    default: 1
  verify:
    description: Before a node is uncordoned, wait up to O(node_timeout) until its pods and resources show working GPUs.
    type: bool
    default: true
  restore_mig:
    description: While verifying, apply the node's selected MIG config again if its layout is lost, as after a reboot.
      This evicts nothing.
    type: bool
    default: false
  lift_any_cordon:
    description: Also lift a cordon that someone else set. Otherwise a node with only such a cordon fails the task.
    type: bool
    default: false
  keep_other_holds:
    description: Lift only the hold for O(reason). A node that is also out for another reason then stays out, with a
      warning.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Empty a node, letting its jobs finish for up to two hours
  gpuops.fleet.gpu_node_drain:
    nodes: [h100-3]
    reason: replace GPU 5
    drain: {busy: wait, timeout: 2h}

- name: Keep new work off a whole pool, now
  gpuops.fleet.gpu_node_drain:
    selector: {karpenter.sh/nodepool: training}
    state: cordoned
    reason: cooling failure in hall 2

- name: Return the node once its GPUs work
  gpuops.fleet.gpu_node_drain:
    nodes: [h100-3]
    state: uncordoned
"""

RETURN = r"""
summary:
  description: The number of nodes with each status, which is V(ok), V(changed), V(skipped), V(blocked) or V(failed).
  returned: always
  type: dict
nodes:
  description: The C(name), C(status) and C(reason) of each node that is not V(ok), worst first.
  returned: always
  type: list
  elements: dict
findings:
  description: The C(id), C(severity), C(subject), C(message) and C(remedy) of each finding, and C(fix_values) where
    values cure it.
  returned: always
  type: list
  elements: dict
changed_objects:
  description: What changed besides nodes.
  returned: always
  type: list
  elements: str
truncated:
  description: How many entries were cut from each list to keep the result small.
  returned: always
  type: dict
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config import options
from ..module_utils._operations.maintenance.node_drain import run

ARGUMENT_SPEC: options.Spec = {
    **options.CONNECTION,
    **options.SELECTION,
    **options.ROLLOUT,
    **options.DELETIONS,
    "drain": options.drain_with_defaults(scope="all", busy="evict", ignore_daemonsets=True),
    "state": {"type": "str", "default": "drained", "choices": ["drained", "cordoned", "uncordoned"]},
    "reason": {"type": "str"},
    "at_once": {"type": "int", "default": 1},
    "verify": {"type": "bool", "default": True},
    "restore_mig": {"type": "bool", "default": False},
    **options.MIG_METHOD,
    "lift_any_cordon": {"type": "bool", "default": False},
    "keep_other_holds": {"type": "bool", "default": False},
}


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
