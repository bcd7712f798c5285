"""The options that several groups of the table have."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..._common.times import parse_duration
from ..._gpu.diagnosis.deadlocks import STUCK_FOR
from ..._gpu.occupants import RUNTIME_CLASSES
from ..._kube.selectors import parse_selector
from .. import parsers
from .. import strictness as rules
from ..schema import Option
from ..steps import Step

STEPS = tuple(step.value for step in Step)


def _with_defaults(option: Option, **defaults: Any) -> Option:
    """Return the option with other defaults for some suboptions. They apply also when the option is left out."""
    suboptions = tuple(replace(each, default=defaults.get(each.name, each.default)) for each in option.suboptions)
    return replace(option, suboptions=suboptions, apply_defaults=True)


# These options occur in several groups of the table.
DRAIN_OPTION = Option(
    "drain",
    "dict",
    "How a node is emptied.",
    suboptions=(
        Option(
            "scope",
            "str",
            "Evict the pods that use a GPU, or all that C(kubectl drain) would.",
            default="gpu",
            choices=("gpu", "all"),
            strictest=rules.NO_ORDER,
        ),
        Option(
            "busy",
            "str",
            "What to do when GPU pods are running. Skip the node, cordon it and wait for them, reserve it until they "
            "have ended, in this run or a later one, or evict them.\n"
            "A rollout skips unless this is set. Any value but V(evict) also refuses values that would make "
            "NVIDIA's upgrade controller evict jobs.",
            choices=("skip", "wait", "reserve", "evict"),
            strictest=rules.first_of("skip", "wait", "reserve", "evict"),
        ),
        Option(
            "evict_after",
            "str",
            "Under O(drain.busy=reserve), evict whole jobs after this RFC 3339 time, or once a node has been reserved "
            "for this long.",
            version_added="1.1.0",
            parse=parsers.evict_after,
            strictest=rules.UNSET_OR_NO_ORDER,
        ),
        Option(
            "evict_services",
            "bool",
            "Under V(reserve) and V(wait), evict pods that never end, such as a Deployment's, once the node's jobs "
            "have ended.\n"
            "Their disruption budgets apply. Without this, a node with such a pod is skipped.",
            default=False,
            version_added="1.1.0",
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "timeout",
            "str",
            "How long the drain may take. If jobs are still running by then, the node is skipped. If evictions have "
            "not finished, the node fails.",
            default="600",
            parse=parsers.time_limit,
            strictest=rules.LONGEST,
        ),
        Option(
            "force",
            "bool",
            "Evict pods that no controller would recreate.",
            default=False,
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "delete_emptydir_data",
            "bool",
            "Evict pods that have an C(emptyDir) volume, whose data is lost. A volume that is in memory and mounted "
            "at C(/dev/shm) does not need this option.",
            default=False,
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "ignore_do_not_disrupt",
            "bool",
            "Evict pods that are annotated C(karpenter.sh/do-not-disrupt), C(karpenter.sh/do-not-evict) or "
            "C(cluster-autoscaler.kubernetes.io/safe-to-evict=false).\n"
            "Otherwise such a pod makes its node busy, and blocks it where O(drain.busy=evict).",
            default=False,
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "ignore_daemonsets",
            "bool",
            "Go ahead although a DaemonSet's pod, which no eviction removes, has been given a GPU.",
            default=False,
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "disable_eviction",
            "bool",
            "Delete pods instead of evicting them, which bypasses their disruption budgets.",
            default=False,
            parse=parsers.boolean,
            strictest=rules.FALSE,
        ),
        Option(
            "skip_wait_for_delete_timeout",
            "str",
            "Do not wait for a pod that is this long overdue in Terminating, as on a dead node.",
            parse=parse_duration,
            strictest=rules.UNSET_OR_LONGEST,
        ),
        Option(
            "runtime_classes",
            "list",
            "A pod with one of these runtime classes uses a GPU, unless even the node's system pods have it.",
            default=list(RUNTIME_CLASSES),
            elements="str",
            parse=parsers.names,
            strictest=rules.UNION,
        ),
        Option(
            "extra_selector",
            "raw",
            "A label selector for further pods that use a GPU in a way that their spec does not show.",
            parse=parse_selector,
            strictest=rules.ONLY_ONE_SET,
        ),
    ),
)

NODES_OPTION = Option(
    "nodes",
    "list",
    "The names of the nodes to work on. An empty list selects none.\n"
    "With neither O(nodes) nor O(selector), the task covers all GPU nodes and the members of O(pools).",
    elements="str",
    from_text="words",
    never_blank=True,
)

SELECTOR_OPTION = Option(
    "selector",
    "raw",
    "A label selector for the nodes to work on, in kubectl's syntax or as a mapping. It must not be empty.",
    never_blank=True,
)

STUCK_FOR_OPTION = Option(
    "stuck_for",
    "str",
    "How far past its deletion deadline a pod must be, by the API server's clock, before it is force-deleted.",
    default=f"{STUCK_FOR:g}",
)

MAX_DELETIONS_OPTION = Option(
    "max_deletions", "int", "How many stuck pods one converge, or one task on its own, may force-delete.", default=10
)

MIG_CONFIG_OPTION = Option(
    "mig_config",
    "str",
    "The MIG config, which is a stock one such as V(all-balanced) or one of C(mig_configs).\n"
    "A pool's own config replaces it.",
    parse=parsers.config_name,
    strictest=rules.LEAVE_AS_IS,
)
