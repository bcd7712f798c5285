# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  acceptance_test:
    description:
      - A pod that asks for all of a node's GPUs, and must succeed before a node that was changed,
        repaired or held returns to service.
      - V(cuda) runs a CUDA sample on each GPU, V(dcgm) runs C(dcgmi diag -r 2), and V(none) runs
        nothing. A mapping has an C(image), and may have a C(command) and a C(timeout). With C(preset),
        those replace the preset's.
    type: raw
    version_added: 1.1.0
"""
