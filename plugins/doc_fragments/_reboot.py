# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  reboot_method:
    description:
      - How a node may be rebooted. V(pod) runs the host's C(reboot) from a privileged pod, and waits
        for a new boot ID.
      - A node that may be rebooted is drained of all its pods, whatever O(drain.scope) says.
    type: str
    choices: [none, pod]
    default: none
    version_added: 1.1.0
  reboot_image:
    description: The image of the pod that reboots a node. It needs C(sh), C(cat) and C(chroot).
    type: str
    default: busybox:1.37.0
    version_added: 1.1.0
"""
