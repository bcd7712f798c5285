# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  nodes:
    description:
      - The names of the nodes to work on. An empty list selects none.
      - With neither O(nodes) nor O(selector), the task covers all GPU nodes and the members of O(pools).
    type: list
    elements: str
  selector:
    description: A label selector for the nodes to work on, in kubectl's syntax or as a mapping. It
      must not be empty.
    type: raw
  pools:
    description:
      - Groups of nodes with options of their own. Each has a C(name), a C(selector) or C(nodes),
        and any of the taint, label, driver, MIG, sharing, health and rollout options, which replace
        the task's. The MIG options are C(mig_config) and C(mig_method).
      - Pools may overlap, as long as they do not set one option to different values for the same
        node.
    type: list
    elements: raw
  gpus:
    description: How many GPUs each node should have. A node with fewer is not healthy, and fails
      verification.
    type: int
    version_added: 1.1.0
  gpu_resources:
    description:
      - Patterns of further resource names that mean a GPU, such as V(example.com/gpu-*).
      - A pod that asks for such a resource makes its node busy, and a node that offers one is serving.
    type: list
    elements: str
    version_added: 1.1.0
"""
