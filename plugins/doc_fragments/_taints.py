# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  taints:
    description:
      - A list of taints, each written V(key=value:Effect) or as a mapping with C(key), C(effect), and C(value) or
        C(value_from_label).
      - A taint with C(value_from_label) follows that label of the node. While the label is missing the taint stays as
        it is.
    type: raw
"""
