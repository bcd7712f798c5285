# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  confirm_within:
    description: How long to wait for the manager that a deleted pod had blocked to continue.
    type: str
    default: '60'
  remove_finalizers:
    description: Remove a stuck pod's finalizers. The cleanup that those finalizers stand for is then
      not done.
    type: bool
    default: false
  force_driver_pods:
    description: Force-delete stuck driver pods too. Their process may live on, and keep the driver's
      lock.
    type: bool
    default: false
  force_user_pods:
    description: Force-delete users' stuck GPU pods too. Their process may live on, beside its replacement.
    type: bool
    default: false
"""
