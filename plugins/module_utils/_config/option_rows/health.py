"""The options for faulty GPUs, reboots and acceptance tests."""

from __future__ import annotations

from .. import parsers
from .. import strictness as rules
from ..acceptance_tests import parse_acceptance_test
from ..module_names import DRAIN, DRIVER, INFO, MIG, NODE_ROLLOUT, PLAN, REBOOT
from ..rollout_options import REBOOT_IMAGE
from ..schema import Group, Option

GROUPS = (
    Group(
        fragment="_health",
        modules=(DRIVER, INFO, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, MIG),
        options=(
            Option(
                "deep_health",
                "bool",
                "Read the metrics of every node's dcgm-exporter, which takes a request for each node and the Python "
                "library C(prometheus_client). Otherwise they are read only for nodes that show another sign of a "
                "fault.",
                default=False,
                version_added="1.1.0",
            ),
        ),
    ),
    Group(
        fragment="_faults",
        modules=(DRIVER, PLAN, NODE_ROLLOUT, MIG),
        options=(
            Option(
                "on_gpu_fault",
                "str",
                "What to do about a node with a faulty GPU. V(quarantine) closes it to new pods, and evicts nothing.\n"
                "V(repair) also empties it as O(drain) allows, resets its GPUs or reboots it, verifies it and returns "
                "it. At its third fault within a week, a node stays out for a person.",
                default="report",
                choices=("report", "quarantine", "repair"),
                version_added="1.1.0",
                strictest=rules.first_of("report", "quarantine", "repair"),
            ),
            Option(
                "max_quarantined",
                "str",
                "How many nodes may be quarantined at once, in the whole cluster. A percentage is rounded up.\n"
                "Further faults are only reported, as an error, because so many point to a common cause.",
                default="10%",
                version_added="1.1.0",
                parse=parsers.allowance,
                strictest=rules.SMALLEST_ALLOWANCE,
            ),
        ),
    ),
    Group(
        fragment="_reboot",
        modules=(DRIVER, PLAN, REBOOT, NODE_ROLLOUT, MIG),
        options=(
            Option(
                "reboot_method",
                "str",
                "How a node may be rebooted. V(pod) runs the host's C(reboot) from a privileged pod, and waits for a "
                "new boot ID.\n"
                "A node that may be rebooted is drained of all its pods, whatever O(drain.scope) says.",
                default="none",
                choices=("none", "pod"),
                version_added="1.1.0",
                strictest=rules.first_of("none", "pod"),
            ),
            Option(
                "reboot_image",
                "str",
                "The image of the pod that reboots a node. It needs C(sh), C(cat) and C(chroot).",
                default=REBOOT_IMAGE,
                version_added="1.1.0",
                parse=parsers.image_name,
                strictest=rules.NO_ORDER,
            ),
        ),
    ),
    Group(
        fragment="_acceptance",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, MIG),
        options=(
            Option(
                "acceptance_test",
                "raw",
                "A pod that asks for all of a node's GPUs, and must succeed before a node that was changed, repaired "
                "or held returns to service.\n"
                "V(cuda) runs a CUDA sample on each GPU, V(dcgm) runs C(dcgmi diag -r 2), and V(none) runs nothing. A "
                "mapping has an C(image), and may have a C(command) and a C(timeout). With C(preset), those replace "
                "the preset's.",
                version_added="1.1.0",
                parse=parse_acceptance_test,
                strictest=rules.ONLY_ONE_SET,
            ),
        ),
    ),
)
