# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  taints:
    description:
      - A list of taints, each written V(key=value:Effect) or as a mapping with C(key), C(effect),
        and C(value) or C(value_from_label). eksctl's mapping from keys to V(value:Effect), and V(NO_SCHEDULE),
        are understood too.
      - A taint with C(value_from_label) follows that label of the node, and stays as it is while
        the label is missing. With C(strip_suffixes) it leaves out the C(-SHARED) and C(-MIG-) endings
        of the product label.
    type: raw
"""
