# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  max_parallel:
    description:
      - How many nodes all runs together may be working on.
      - Each change starts on one node, and goes on to others only once it has worked there.
    type: int
    default: 1
  max_unavailable:
    description:
      - How many GPU nodes may be out of service for any reason, in the whole cluster. A percentage
        is rounded up.
      - A node that is already out of service can be worked on at the limit. If the limit is reached
        and no node is about to return, the remaining nodes are skipped.
    type: str
    default: 25%
  max_reserved:
    description:
      - How many busy nodes may be reserved at once. By default, as many as O(max_unavailable) allows
        beside the nodes that are already out of service.
      - With a larger number, a reserved node counts only for its idle GPUs, and each run lifts reservations
        until the idle GPUs are within O(max_unavailable). The nodes of one ended job do not count
        while the run changes them.
    type: str
    version_added: 1.1.0
  max_failures:
    description: How many nodes may fail, counted across runs, before a change stops. A stopped change
      is not applied to any further node that still works.
    type: int
    default: 0
  retry_failed:
    description: Try again on nodes that failed in earlier runs, and do not count those failures.
    type: bool
    default: false
  node_timeout:
    description: How long a drained node may take until its GPUs are verified. The default is 15 minutes
      for MIG, 10 minutes for sharing, and for a driver the time that its startup probe allows plus
      10 minutes.
    type: str
  start_within:
    description: Take no new node after this long.
    type: str
  start_before:
    description: Take no new node after this time, which is the nearest V(HH:MM) in UTC, or an RFC
      3339 time.
    type: str
  started_at:
    description: When O(start_within) began to count, in seconds since the epoch, so that several
      tasks can share a window.
    type: float
  drain:
    description: How a node is emptied.
    type: dict
    suboptions:
      scope:
        description: Evict the pods that use a GPU, or all that C(kubectl drain) would.
        type: str
        choices: [gpu, all]
        default: gpu
      busy:
        description:
          - What to do when GPU pods are running. Skip the node, cordon it and wait for them, reserve
            it until they have ended, in this run or a later one, or evict them.
          - A rollout skips unless this is set. Any value but V(evict) also refuses values that would
            make NVIDIA's upgrade controller evict jobs.
        type: str
        choices: [skip, wait, reserve, evict]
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
        default: false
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
"""
