"""The options for taints and tolerations."""

from __future__ import annotations

from ..._kube.taints import parse_taints
from .. import parsers, pool_options
from .. import strictness as rules
from ..module_names import PLAN, TAINT, TOLERATIONS, VALUES
from ..schema import Group, Option

GROUPS = (
    Group(
        fragment="_taints",
        modules=(TOLERATIONS, PLAN, TAINT, VALUES),
        options=(
            Option(
                "taints",
                "raw",
                "A list of taints, each written V(key=value:Effect) or as a mapping with C(key), C(effect), and "
                "C(value) or C(value_from_label). eksctl's mapping from keys to V(value:Effect), and V(NO_SCHEDULE), "
                "are understood too.\n"
                "A taint with C(value_from_label) follows that label of the node, and stays as it is while the label "
                "is missing. With C(strip_suffixes) it leaves out the C(-SHARED) and C(-MIG-) endings of the product "
                "label.",
                parse=parse_taints,
                strictest=rules.LEAVE_AS_IS,
                from_text="lines",
                never_blank=True,
            ),
        ),
    ),
    Group(
        fragment="_tolerated",
        modules=(TOLERATIONS, PLAN, VALUES),
        options=(
            Option(
                "eksctl_config",
                "raw",
                "An eksctl ClusterConfig, as a YAML or JSON file on the controller or as a mapping.\n"
                "The taints of its GPU node groups are tolerated too, also for groups that are scaled to zero.",
                from_text="verbatim",
            ),
            Option(
                "adopt_taints",
                "bool",
                "Also tolerate the undeclared taints of live GPU nodes.\n"
                "Without this they are only reported, because such a taint may be a quarantine.",
                default=False,
            ),
        ),
    ),
    Group(
        fragment="_daemonsets",
        modules=(TOLERATIONS, PLAN),
        options=(
            Option(
                "daemonsets",
                "list",
                "The DaemonSets that must tolerate the taints, as V(namespace/name) or just a name.\n"
                "By default, the device plugins, feature discovery and NFD workers that the GPU Operator does not "
                "own.",
                elements="str",
                from_text="words",
            ),
            Option(
                "wait_timeout", "str", "How long to wait for the DaemonSets' pods on the tainted nodes.", default="5m"
            ),
        ),
    ),
    Group(
        fragment="_tainting",
        modules=(PLAN, TAINT),
        options=(
            Option(
                "taint_at_admission",
                "bool",
                "V(true) keeps a MutatingAdmissionPolicy that taints nodes as they register, and V(false) removes "
                "it.\n"
                "A cluster has one such policy, built from this task's taints and pools. Where the API is not "
                "served, the task warns. Left out, the policy is left alone.",
            ),
            Option(
                "labels",
                "raw",
                "Node labels, as a mapping. They are kept and pruned as taints are.\n"
                "A label whose change would take a node's GPUs away at once is refused.",
                version_added="1.1.0",
                parse=pool_options.parse_labels,
                strictest=rules.LEAVE_AS_IS,
                never_blank=True,
            ),
            Option(
                "prune",
                "bool",
                "Remove the taints and labels that this collection set earlier and that are no longer declared. "
                "Others stay.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
            Option(
                "toleration_check",
                "str",
                "What to do about a taint that would keep a GPU operand, the NFD worker or a device plugin off its "
                "node.",
                default="fail",
                choices=("fail", "warn", "skip"),
                strictest=rules.first_of("fail", "warn", "skip"),
            ),
            Option(
                "allow_eviction",
                "bool",
                "Allow a V(NoExecute) taint that evicts running pods.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
        ),
    ),
)
