# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  driver:
    description:
      - A pool's own driver, as fields of an NVIDIADriver with at least C(version). V(default) moves
        nodes back to the fleet's driver.
      - The other fields follow the operator's values, and nodes move one by one. Outside a pool,
        only V(default) is allowed.
    type: raw
    version_added: 1.1.0
"""
