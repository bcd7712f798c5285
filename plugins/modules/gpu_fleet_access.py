#!/usr/bin/python
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet_access
short_description: Keep a ServiceAccount that may do just one tier of this collection's work
version_added: 1.0.0
description:
  - Makes a ServiceAccount in the namespace C(gpuops-fleet), with its roles and bindings, and takes away what an earlier
    run granted and this one does not. It makes no token.
  - Run it as an administrator, once the GPU Operator or the device plugin is installed.
  - No tier may change the operator's values, for which Helm needs an administrator's rights.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
extends_documentation_fragment:
  - gpuops.fleet._connection
  - gpuops.fleet._module
options:
  access_tier:
    description:
      - V(read) allows diagnosis, the inventory and check mode.
      - V(taints) adds taints, and the tolerations of the stand-alone GPU DaemonSets that exist now.
      - V(rollouts) adds drains, driver rollouts, MIG changes by label, repairs and acceptance tests.
      - V(exec) adds MIG changes by C(exec), and resets of GPUs.
      - V(reboot) adds privileged pods, which amount to root on every node.
    type: str
    choices: [read, taints, rollouts, exec, reboot]
    default: read
    aliases: [tier]
  access_name:
    description: The name of the account and of its roles. By default, C(gpuops-fleet-) and the tier.
    type: str
    aliases: [name]
  access_state:
    description: Whether the account is to exist.
    type: str
    choices: [present, absent]
    default: present
    aliases: [state]
  access_release:
    description: Also allow reading the operator's Helm release, which a fleet file that declares
      values or MIG configs needs. This opens every Secret in that namespace.
    type: bool
    default: false
  taint_at_admission:
    description: Above the tier V(read), also allow keeping the admission policy. An account that
      may create such policies can rewrite any object in the cluster. It may also create nodes, to
      try the policy out in a dry run.
    type: bool
  daemonsets:
    description: The stand-alone DaemonSets whose tolerations it may patch, as C(namespace/name).
      By default they are discovered.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Make the account gpuops-fleet-rollouts for the nightly converge
  gpuops.fleet.gpu_fleet_access:
    tier: rollouts
    access_release: true
"""

RETURN = r"""
# The values that every module returns are in its notes.
service_account:
  description: Its C(name) and C(namespace).
  returned: success
  type: dict
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._config.specs import argument_spec
from ..module_utils._operations.access import run

ARGUMENT_SPEC = argument_spec("gpu_fleet_access")


def main() -> None:
    run_module(ARGUMENT_SPEC, run)


if __name__ == "__main__":
    main()
