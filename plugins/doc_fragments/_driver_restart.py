# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  allow_driver_restart:
    description:
      - Allow a working driver to be restarted when its pod is out of date, for whatever reason.
      - A change of values that restarts drivers needs this for the whole fleet.
    type: bool
    default: false
"""
