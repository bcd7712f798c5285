# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  mig_method:
    description:
      - How a MIG layout is changed or restored. Use V(exec) where the MIG manager hangs, as on Talos.
      - See the option C(method) of M(gpuops.fleet.mig_config_apply).
    type: str
    choices: [label, exec]
    default: label
"""
