# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
attributes:
  action_group:
    description: Use C(group/gpuops.fleet.k8s) in C(module_defaults) to set options for this collection and for the
      modules of C(group/kubernetes.core.k8s).
    support: full
    membership: [gpuops.fleet.k8s]
  check_mode:
    description: Predicts the result with the code that a real run uses, and writes nothing.
    support: full
  diff_mode:
    description: Shows what changes. A module that changes nothing has an empty diff.
    support: full
  idempotent:
    description: A second run with the same options writes nothing.
    support: full
# Written by `make generate` from here on. Edit plugins/module_utils/_config/options.py.
options:
  fleet_variables:
    description:
      - Take each option that the task leaves out from the variable C(gpu_fleet_) plus its name, as
        the roles do, and refuse unknown variables with that prefix.
      - A kubeconfig or context given this way also beats the credentials in the environment.
    type: bool
    default: false
  progress_file:
    description: Set by the collection's action plugin, which prints progress from it. Do not set
      it.
    type: path
"""
