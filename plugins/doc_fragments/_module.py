# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
notes:
  - Every module of the collection returns the following values, besides its own.
  - C(summary) has the number of nodes that are V(ok), V(changed), V(skipped), V(blocked) and V(failed).
  - C(nodes) lists the C(name), C(status), C(reason), C(code) and C(codes) of each node that is not V(ok), worst first.
    C(reason) is text for people. C(code) is the reason code that decided the status, and C(codes) lists all of the
    node's reason codes. The page C(docs/reasons.md) explains each.
  - C(findings) lists the C(id), C(severity), C(subject), C(message) and C(remedy) of each finding, and C(fix_values)
    where values cure it.
  - C(changed_objects) lists what changed besides nodes.
  - C(truncated) says how many entries were cut from each list to keep the result small.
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
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  fleet_variables:
    description:
      - Take each option that the task leaves out from the variable C(gpu_fleet_) plus its name, as
        the roles do, and refuse unknown variables with that prefix.
      - A kubeconfig or context given this way also overrides the credentials in the environment.
    type: bool
    default: false
  progress_file:
    description: Set by the collection's action plugin, which prints progress from it. Do not set
      it.
    type: path
"""
