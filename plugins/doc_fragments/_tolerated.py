# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  eksctl_config:
    description:
      - An eksctl ClusterConfig, as a YAML or JSON file on the controller or as a mapping.
      - The taints of its GPU node groups are tolerated too, also for groups that are scaled to zero.
    type: raw
  adopt_taints:
    description:
      - Also tolerate the undeclared taints of live GPU nodes.
      - Without this they are only reported, because such a taint may be a quarantine.
    type: bool
    default: false
"""
