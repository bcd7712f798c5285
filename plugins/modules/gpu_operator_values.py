#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_operator_values
short_description: Compute and check the GPU Operator's Helm values
version_added: 1.0.0
description:
  - Merges the values, adds the tolerations that the declared taints need, the MIG definitions and the configs for
    sharing, and checks the result.
  - It changes the cluster only with O(apply), which is how the role C(gpuops.fleet.operator) calls it.
    It then also writes the NVIDIADriver of each pool that has a C(driver).
  - Findings of severity V(error) fail the task, among them a change that restarts drivers without
    O(allow_driver_restart).
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
  - gpuops.fleet._selection
  - gpuops.fleet._pool_driver
  - gpuops.fleet._sharing
  - gpuops.fleet._taints
  - gpuops.fleet._tolerated
  - gpuops.fleet._rollout
  - gpuops.fleet._batches
  - gpuops.fleet._waves
  - gpuops.fleet._driver_restart
  - gpuops.fleet._operator
options:
  offline:
    description: Use no cluster, as in a check of a pull request. The checks that need one are left
      out.
    type: bool
    default: false
  apply:
    description:
      - Put the values in force, by running Helm or, for an operator with no release, by writing the
        ClusterPolicy.
      - Helm must be on the C(PATH). It gets this task's login and the values without any file on
        disk.
      - The task does not wait for the operator, and does not return RV(release_values).
    type: bool
    default: false
    version_added: 1.1.0
  helm_folder:
    description:
      - Like O(apply), but leaves Helm to a later M(kubernetes.core.helm) task, and returns RV(helm)
        for that task.
      - The values and a kubeconfig are written to this private folder. Remove it afterwards.
      - Prefer O(apply), which also notices another person's upgrade and finishes an upgrade that
        was killed.
    type: path
"""

EXAMPLES = r"""
- name: Work out the values for a new driver
  gpuops.fleet.gpu_operator_values:
    overrides:
      driver: {version: "580.126.20"}
    taints: ["dedicated=ml:NoSchedule"]
    allow_driver_restart: true
  register: operator

- name: Check a pull request, with no cluster
  gpuops.fleet.gpu_operator_values:
    src: [clusters/prod/gpu-operator.yaml]
    cuda_version: "13.0"
    offline: true

- name: Mend the file in place, against the live cluster
  gpuops.fleet.gpu_operator_values:
    src: [clusters/prod/gpu-operator.yaml]
    dest: clusters/prod/gpu-operator.yaml
    fix: true
"""

RETURN = r"""
# The values that every module returns are in its notes.
release_values:
  description: The complete values to give to Helm. If they hold a secret, the task shows no result, as under C(no_log).
  returned: without O(apply) and O(helm_folder)
  type: dict
needs_upgrade:
  description: Whether the release has to be installed or upgraded.
  returned: success
  type: bool
impact:
  description: The C(changed) paths, the C(operands) that restart, whether the change C(restarts_driver), and how many
    C(driver_nodes) and C(gpu_pods) that concerns.
  returned: success
  type: dict
disruption:
  description: The worst that the change does to this cluster's nodes.
  returned: without O(offline)
  type: str
  choices: [harmless, operands, driver-rollout, fleet-outage]
  version_added: 1.1.0
removed_operands:
  description: The operands that the change switches off.
  returned: without O(offline)
  type: list
  elements: str
  version_added: 1.1.0
fixed:
  description: The C(id) and C(subject) of each finding that the result cures.
  returned: success
  type: list
  elements: dict
helm:
  description: The release, the chart, the files and the C(environment) for the Helm task.
  returned: with O(helm_folder)
  type: dict
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.values.operator_values import run

ARGUMENT_SPEC = argument_spec("gpu_operator_values")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
