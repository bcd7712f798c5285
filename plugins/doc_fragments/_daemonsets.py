# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  daemonsets:
    description:
      - The DaemonSets that must tolerate the taints, as V(namespace/name) or just a name.
      - By default, the device plugins, feature discovery and NFD workers that the GPU Operator does
        not own.
    type: list
    elements: str
  wait_timeout:
    description: How long to wait for the DaemonSets' pods on the tainted nodes.
    type: str
    default: 5m
"""
