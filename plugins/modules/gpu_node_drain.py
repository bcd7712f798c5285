#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_node_drain
short_description: Hold nodes out of service, and return them once their GPUs work
version_added: 1.0.0
description:
  - Checks that every pod may be evicted before it cordons a node, evicts the pods in parallel,
    and records why the node is held.
  - It never skips. A node that it did not drain fails the task, and more nodes than O(max_unavailable) has room for are
    refused before the first is touched.
  - It needs O(nodes) or O(selector).
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._rollout
  - gpuops.fleet._batches
  - gpuops.fleet._health
  - gpuops.fleet._acceptance
  - gpuops.fleet._mig_method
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
  drain:
    description: How a node is emptied.
    type: dict
    suboptions:
      scope:
        description: Evict the pods that use a GPU, or all that C(kubectl drain) would.
        type: str
        choices: [gpu, all]
        default: all
      busy:
        description:
          - What to do when GPU pods are running. Skip the node, cordon it and wait for them, reserve
            it until they have ended, in this run or a later one, or evict them.
          - A rollout skips unless this is set. Any value but V(evict) also refuses values that would
            make NVIDIA's upgrade controller evict jobs.
        type: str
        choices: [skip, wait, reserve, evict]
        default: evict
      evict_after:
        description: Under O(drain.busy=reserve), evict whole jobs after this RFC 3339 time, or once
          a node has been reserved for this long.
        type: str
        version_added: 1.1.0
      evict_services:
        description:
          - Under V(reserve) and V(wait), evict pods that never end, such as a Deployment's, once
            the node's jobs have ended.
          - Their disruption budgets apply. Without this, a node with such a pod is skipped.
        type: bool
        default: false
        version_added: 1.1.0
      timeout:
        description: How long the drain may take. If jobs are still running by then, the node is skipped.
          If evictions have not finished, the node fails.
        type: str
        default: '600'
      force:
        description: Evict pods that no controller would recreate.
        type: bool
        default: false
      delete_emptydir_data:
        description: Evict pods that have an C(emptyDir) volume, whose data is lost. A volume that
          is in memory and mounted at C(/dev/shm) does not need this option.
        type: bool
        default: false
      ignore_do_not_disrupt:
        description:
          - Evict pods that are annotated C(karpenter.sh/do-not-disrupt), C(karpenter.sh/do-not-evict)
            or C(cluster-autoscaler.kubernetes.io/safe-to-evict=false).
          - Otherwise such a pod makes its node busy, and blocks it where O(drain.busy=evict).
        type: bool
        default: false
      ignore_daemonsets:
        description: Go ahead although a DaemonSet's pod, which no eviction removes, has been given
          a GPU.
        type: bool
        default: true
      disable_eviction:
        description: Delete pods instead of evicting them, which bypasses their disruption budgets.
        type: bool
        default: false
      skip_wait_for_delete_timeout:
        description: Do not wait for a pod that is this long overdue in Terminating, as on a dead
          node.
        type: str
      runtime_classes:
        description: A pod with one of these runtime classes uses a GPU, unless even the node's system
          pods have it.
        type: list
        elements: str
        default: [nvidia, nvidia-cdi, nvidia-legacy]
      extra_selector:
        description: A label selector for further pods that use a GPU in a way that their spec does
          not show.
        type: raw
  state:
    description:
      - V(drained) cordons and empties the nodes within the budget, and holds them.
      - V(cordoned) holds them at once. It evicts nothing, and no budget, pause or window refuses
        it.
      - V(uncordoned) returns held, failed and interrupted nodes to service, and clears their failures.
    type: str
    choices: [drained, cordoned, uncordoned]
    default: drained
  reason:
    description:
      - Why the nodes are held. Every report shows it, and a node can be held for several reasons.
      - Giving a reason for a failed node acknowledges the failure, so that the rollout can go on
        with the rest.
    type: str
  at_once:
    description: How many nodes this task and others beside it drain together, as under C(serial).
      If that is more than O(max_unavailable), each of the tasks is refused.
    type: int
    default: 1
  verify:
    description: Before a node is uncordoned, wait up to O(node_timeout) until its pods and resources
      show working GPUs.
    type: bool
    default: true
  restore_mig:
    description: While verifying, apply the node's selected MIG config again if its layout is lost,
      as after a reboot. This evicts nothing.
    type: bool
    default: false
  lift_any_cordon:
    description: Also lift a cordon that someone else set. Otherwise a node with only such a cordon
      fails the task.
    type: bool
    default: false
  keep_other_holds:
    description: Lift only the hold for O(reason). A node that is also out for another reason then
      stays out, with a warning.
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
# The values that every module returns are in its notes.
left_out:
  description:
    - The nodes that were not drained only because of running jobs, where O(drain.busy) is V(skip) or V(reserve).
    - The task fails all the same, because the next task may be a reboot.
  returned: when O(state=drained) and the budget has room
  type: list
  elements: str
  version_added: 1.1.0
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.maintenance.node_drain import run

ARGUMENT_SPEC = argument_spec("gpu_node_drain")


def main() -> None:
    run_module(ARGUMENT_SPEC, run, takes_nodes=True)


if __name__ == "__main__":
    main()
