# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  on_gpu_fault:
    description:
      - What to do about a node with a faulty GPU. V(quarantine) closes it to new pods, and evicts
        nothing.
      - V(repair) also empties it as O(drain) allows, resets its GPUs or reboots it, verifies it and
        returns it. At its third fault within a week, a node stays out for a person.
    type: str
    choices: [report, quarantine, repair]
    default: report
    version_added: 1.1.0
  max_quarantined:
    description:
      - How many nodes may be quarantined at once, in the whole cluster. A percentage is rounded up.
      - Further faults are only reported, as an error, because so many point to a common cause.
    type: str
    default: 10%
    version_added: 1.1.0
"""
