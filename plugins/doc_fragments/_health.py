# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  deep_health:
    description: Read the metrics of every node's dcgm-exporter, which takes a request for each node
      and the Python library C(prometheus_client). Otherwise they are read only for nodes that show
      another sign of a fault.
    type: bool
    default: false
    version_added: 1.1.0
"""
