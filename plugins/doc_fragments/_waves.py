# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  waves:
    description:
      - How many nodes have a change after each wave, as numbers or percentages, such as V([1, 10%,
        100%]).
      - Waves last across runs, and the canary is part of the first.
    type: list
    elements: str
    version_added: 1.1.0
  soak:
    description:
      - How long the nodes of a wave must work before the next wave starts. A node that breaks meanwhile
        stops the change.
      - Without O(waves), the first node soaks before all the others.
    type: str
    version_added: 1.1.0
"""
