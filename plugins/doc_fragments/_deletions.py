# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
notes:
  - The module also returns C(force_deleted), the number of pods that have been force-deleted so far, including
    O(already_deleted). A plan does not.
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  stuck_for:
    description: How far past its deletion deadline a pod must be, by the API server's clock, before
      it is force-deleted.
    type: str
    default: '120'
  max_deletions:
    description: How many stuck pods one converge, or one task on its own, may force-delete.
    type: int
    default: 10
  already_deleted:
    description: How many pods earlier tasks of this converge have force-deleted. They count against
      O(max_deletions).
    type: int
    default: 0
    version_added: 1.1.0
"""
