# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  sharing:
    description:
      - How many pods share each GPU or MIG device, as C(time_slicing) or C(mps) with a number, or
        V(none).
      - Each node is drained first, and verified by the resources that it then offers.
    type: raw
    version_added: 1.1.0
"""
