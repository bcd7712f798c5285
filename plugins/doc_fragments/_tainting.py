# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  taint_at_admission:
    description:
      - V(true) keeps a MutatingAdmissionPolicy that taints nodes as they register, and V(false) removes
        it.
      - A cluster has one such policy, built from this task's taints and pools. Where the API is not
        served, the task warns. Left out, the policy is left alone.
    type: bool
  labels:
    description:
      - Node labels, as a mapping. They are kept and pruned as taints are.
      - A label whose change would take a node's GPUs away at once is refused.
    type: raw
    version_added: 1.1.0
  prune:
    description: Remove the taints and labels that this collection set earlier and that are no longer
      declared. Others stay.
    type: bool
    default: false
  toleration_check:
    description: What to do about a taint that would keep a GPU operand, the NFD worker or a device
      plugin off its node.
    type: str
    choices: [fail, warn, skip]
    default: fail
  allow_eviction:
    description: Allow a V(NoExecute) taint that evicts running pods.
    type: bool
    default: false
"""
