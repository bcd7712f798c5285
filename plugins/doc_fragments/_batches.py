# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  batch_by:
    description:
      - Which nodes leave service together, as a batch that counts once against O(max_parallel). V(job),
        V(node), or the key of a node label, such as a rack's. By default V(job) under O(drain.busy=reserve),
        and otherwise V(node).
      - A job that is larger than O(max_unavailable) is done in parts. A label's group that is larger
        is blocked. A label's group is never in service with two driver versions.
    type: str
    version_added: 1.1.0
"""
