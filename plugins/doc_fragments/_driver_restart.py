# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  allow_driver_restart:
    description: Allow a working driver to be restarted, whatever outdated it.
    type: bool
    default: false
"""
