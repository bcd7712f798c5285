# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  prune:
    description: Remove the taints that this collection set earlier and that are no longer declared. Others always stay.
    type: bool
    default: false
  toleration_check:
    description: What to do about a taint that would keep a GPU operand, the NFD worker or a device plugin off its node.
    type: str
    choices: [fail, warn, skip]
    default: fail
  allow_eviction:
    description: Allow a V(NoExecute) taint that evicts running pods.
    type: bool
    default: false
"""
