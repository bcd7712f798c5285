"""Every option of every module, in one table. After a change here, run `make generate`.

The argument specs (specs.py), a pool's options (settings.py) and the variables (variables.py) are built from the table.
The generator writes the modules' documentation, the roles' argument specs and the table in docs/fleet-file.md.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._common.times import parse_duration
from .._gpu.deadlocks import STUCK_FOR
from .._gpu.fleet import DEFAULT_NAMESPACE
from .._gpu.occupants import RUNTIME_CLASSES
from .._kube.connection import ALIASES, REQUEST_TIMEOUT
from .._kube.selectors import parse_selector
from .._kube.taints import parse_taints
from . import parsers, pool_options
from . import strictness as rules
from .acceptance_tests import parse_acceptance_test
from .rollout_options import REBOOT_IMAGE
from .schema import Group, Option
from .steps import Step

TOLERATIONS = "gpu_daemonset_tolerations"
DRIVER = "gpu_driver_rollout"
ACCESS = "gpu_fleet_access"
EXPORT = "gpu_fleet_export"
INFO = "gpu_fleet_info"
PLAN = "gpu_fleet_plan"
DRAIN = "gpu_node_drain"
PAUSE = "gpu_fleet_pause"
CONVERGE = "_converge"  # takes all the options of PLAN
REBOOT = "gpu_node_reboot"
NODE_ROLLOUT = "gpu_node_rollout"
TAINT = "gpu_node_taint"
VALUES = "gpu_operator_values"
MIG = "mig_config_apply"
BUNDLE = "gpu_support_bundle"
BREAKER = "stuck_pod_breaker"
MODULES = (
    CONVERGE,
    PAUSE,
    TOLERATIONS,
    DRIVER,
    ACCESS,
    INFO,
    PLAN,
    DRAIN,
    REBOOT,
    NODE_ROLLOUT,
    TAINT,
    VALUES,
    MIG,
    BREAKER,
    EXPORT,
    BUNDLE,
)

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
            "How long the drain may take. Jobs that outlast it make the node skipped, and evictions that do make it "
            "failed.",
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
            "Evict pods that have an C(emptyDir) volume, whose data is lost. One that is in memory and mounted at "
            "C(/dev/shm) needs no consent.",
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
    "Exactly these nodes. An empty list picks none.\n"
    "With neither O(nodes) nor O(selector), the task covers all GPU nodes and the members of O(pools).",
    elements="str",
    from_text="words",
    never_blank=True,
)
SELECTOR_OPTION = Option(
    "selector",
    "raw",
    "Exactly the nodes that match this label selector, in kubectl's syntax or as a mapping. It must not be empty.",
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

TABLE = (
    Group(
        fragment="_connection",
        modules=MODULES,
        options=(
            Option(
                "kubeconfig",
                "raw",
                "A kubeconfig, as a path or as a mapping. Several paths, separated by colons, are merged as kubectl "
                "merges them.\n"
                "On a local connection the file is looked for as Ansible looks for files, and may be vaulted.",
            ),
            Option("context", "str", "The kubeconfig's context to use."),
            Option("host", "str", "The API server's URL."),
            Option("api_key", "str", "A bearer token.", no_log=True),
            Option("username", "str", "The user, for basic authentication."),
            Option("password", "str", "The password, for basic authentication.", no_log=True),
            Option(
                "validate_certs",
                "bool",
                "Whether to verify the API server's certificate.",
                aliases=(ALIASES["validate_certs"],),
            ),
            Option(
                "ca_cert",
                "path",
                "The file of the CA that signed the API server's certificate.",
                aliases=(ALIASES["ca_cert"],),
            ),
            Option("client_cert", "path", "The file of a client certificate.", aliases=(ALIASES["client_cert"],)),
            Option(
                "client_key",
                "path",
                "The file of the client certificate's key.",
                aliases=(ALIASES["client_key"],),
                no_log=False,
            ),
            Option(
                "proxy",
                "str",
                "The URL of a proxy. It beats the kubeconfig's C(proxy-url), which beats E(HTTPS_PROXY).\n"
                "Running a command in a pod needs an C(http://) proxy. A C(socks5://) proxy needs the Python library "
                "PySocks.",
            ),
            Option(
                "no_proxy",
                "str",
                "Hosts, domains and networks that are reached without the proxy, separated by commas.",
            ),
            Option(
                "proxy_headers",
                "dict",
                "Headers for the proxy.",
                suboptions=(
                    Option("proxy_basic_auth", "str", "V(user:password), sent as C(Proxy-Authorization).", no_log=True),
                    Option("basic_auth", "str", "V(user:password), sent as C(Authorization).", no_log=True),
                    Option("user_agent", "str", "The C(User-Agent) to send."),
                ),
            ),
            Option(
                "persist_config",
                "bool",
                "Whether to write an C(auth-provider)'s refreshed tokens back to the kubeconfig.",
            ),
            Option("impersonate_user", "str", "The user to act as, in place of the kubeconfig's C(as)."),
            Option(
                "impersonate_groups",
                "list",
                "The groups to act as, in place of the kubeconfig's C(as-groups).",
                elements="str",
                from_text="lines",
            ),
            Option("request_timeout", "str", "The deadline of each request.", default=f"{REQUEST_TIMEOUT:g}"),
            Option(
                "cluster_id",
                "str",
                "Refuse any cluster but this one. The id is the UID of the C(kube-system) namespace.",
            ),
        ),
    ),
    Group(
        fragment="_module",
        modules=MODULES,
        options=(
            Option(
                "fleet_variables",
                "bool",
                "Take each option that the task leaves out from the variable C(gpu_fleet_) plus its name, as the "
                "roles do, and refuse unknown variables with that prefix.\n"
                "A kubeconfig or context given this way also beats the credentials in the environment.",
                default=False,
                variables=(),
            ),
            Option(
                "progress_file",
                "path",
                "Set by the collection's action plugin, which prints progress from it. Do not set it.",
                variables=(),
            ),
        ),
    ),
    Group(
        fragment="_selection",
        modules=(BUNDLE, TOLERATIONS, DRIVER, INFO, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, TAINT, VALUES, MIG, BREAKER),
        options=(
            NODES_OPTION,
            SELECTOR_OPTION,
            Option(
                "pools",
                "list",
                "Groups of nodes with options of their own. Each has a C(name), a C(selector) or C(nodes), and any "
                "of the taint, label, driver, MIG, sharing, health and rollout options, which replace the task's. "
                "The MIG options are C(mig_config) and C(mig_method).\n"
                "Pools may overlap, so long as they do not want different things of one node.",
                elements="raw",
                never_blank=True,
            ),
            Option(
                "gpus",
                "int",
                "How many GPUs each node should have. A node with fewer is not healthy, and fails verification.",
                version_added="1.1.0",
                parse=parsers.at_least(1),
                strictest=rules.LEAVE_AS_IS,
            ),
            Option(
                "gpu_resources",
                "list",
                "Patterns of further resource names that mean a GPU, such as V(example.com/gpu-*).\n"
                "A pod that asks for such a resource makes its node busy, and a node that offers one is serving.",
                elements="str",
                from_text="words",
                version_added="1.1.0",
            ),
        ),
    ),
    Group(
        fragment="_pool_driver",
        modules=(DRIVER, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "driver",
                "raw",
                "A pool's own driver, as fields of an NVIDIADriver with at least C(version). V(default) moves nodes "
                "back to the fleet's driver.\n"
                "The other fields follow the operator's values, and nodes move one by one. Outside a pool, only "
                "V(default) is allowed.",
                version_added="1.1.0",
                parse=pool_options.parse_driver,
                strictest=rules.LEAVE_AS_IS,
            ),
        ),
    ),
    Group(
        fragment="_sharing",
        modules=(INFO, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "sharing",
                "raw",
                "How many pods share each GPU or MIG device, as C(time_slicing) or C(mps) with a number, or V(none).\n"
                "Each node is drained first, and verified by the resources that it then offers.",
                version_added="1.1.0",
                parse=pool_options.parse_sharing,
                strictest=rules.LEAVE_AS_IS,
            ),
        ),
    ),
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
    Group(
        fragment="_rollout",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "max_parallel",
                "int",
                "How many nodes all runs together may be working on.\n"
                "Each goal starts on one node, and spreads only once it has worked there.",
                default=1,
                parse=parsers.at_least(1),
                strictest=rules.SMALLEST,
            ),
            Option(
                "max_unavailable",
                "str",
                "How many GPU nodes may be out of service for any reason, in the whole cluster. A percentage is "
                "rounded up.\n"
                "A node that is already out needs no room. With no room to come, nodes are skipped.",
                default="25%",
                parse=parsers.allowance,
                strictest=rules.SMALLEST_ALLOWANCE,
            ),
            Option(
                "max_reserved",
                "str",
                "How many busy nodes may be reserved at once. By default, the room that O(max_unavailable) leaves.\n"
                "Above that, a reserved node counts only for its idle GPUs, and each run lifts reservations until "
                "those are within O(max_unavailable). The nodes of one ended job do not count while the run changes "
                "them.",
                version_added="1.1.0",
                parse=parsers.allowance,
                strictest=rules.UNSET_OR_SMALLEST,
            ),
            Option(
                "max_failures",
                "int",
                "How many nodes may fail, counted across runs, before a change stops and takes no further working "
                "node.",
                default=0,
                parse=parsers.at_least(0),
                strictest=rules.SMALLEST,
            ),
            Option(
                "retry_failed",
                "bool",
                "Try again on nodes that failed in earlier runs, and do not count those failures.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
            Option(
                "node_timeout",
                "str",
                "How long a drained node may take until its GPUs are verified. By default 15 minutes for MIG, and "
                "for a driver the startup probe's budget plus 10 minutes.",
                parse=parsers.time_limit,
                strictest=rules.LONGEST,
            ),
            Option(
                "start_within",
                "str",
                "Take no new node after this long.",
                parse=parse_duration,
                strictest=rules.SMALLEST,
            ),
            Option(
                "start_before",
                "str",
                "Take no new node after this time, which is the nearest V(HH:MM) in UTC, or an RFC 3339 time.",
                parse=parsers.clock_time,
                strictest=rules.ONLY_ONE_SET,
            ),
            Option(
                "started_at",
                "float",
                "When O(start_within) began to count, in seconds since the epoch, so that several tasks can share a "
                "window.",
                variables=(),
            ),
            DRAIN_OPTION,
        ),
    ),
    Group(
        fragment="_batches",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "batch_by",
                "str",
                "Which nodes go out together, as one of O(max_parallel). V(job), V(node), or the key of a node label, "
                "such as a rack's. By default V(job) under O(drain.busy=reserve), and otherwise V(node).\n"
                "A job that is larger than O(max_unavailable) is done in parts. A label's group that is larger is "
                "blocked, and no such group serves with two driver versions.",
                version_added="1.1.0",
                parse=parsers.batch_by,
                strictest=rules.ONLY_ONE_SET,
            ),
        ),
    ),
    Group(
        fragment="_waves",
        modules=(DRIVER, PLAN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "waves",
                "list",
                "How many nodes have a change after each wave, as numbers or percentages, such as V([1, 10%, 100%]).\n"
                "Waves last across runs, and the canary is part of the first.",
                elements="str",
                from_text="words",
                version_added="1.1.0",
                parse=parsers.waves,
                strictest=rules.ONLY_ONE_SET,
            ),
            Option(
                "soak",
                "str",
                "How long the nodes of a wave must work before the next wave starts. A node that breaks meanwhile "
                "stops the change.\n"
                "Without O(waves), the first node soaks before all the others.",
                version_added="1.1.0",
                parse=parse_duration,
                strictest=rules.LONGEST,
            ),
        ),
    ),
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
    Group(
        fragment="_driver_restart",
        modules=(DRIVER, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "allow_driver_restart",
                "bool",
                "Allow a working driver to be restarted, whatever outdated it.\n"
                "A change of values that restarts drivers needs this for the whole fleet.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
        ),
    ),
    Group(
        fragment="_mig_method",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT),
        options=(
            Option(
                "mig_method",
                "str",
                "How a MIG layout is changed or restored. Use V(exec) where the MIG manager hangs, as on Talos.\n"
                "See the option C(method) of M(gpuops.fleet.mig_config_apply).",
                default="label",
                choices=("label", "exec"),
                strictest=rules.NO_ORDER,
            ),
        ),
    ),
    Group(
        fragment="_deletions",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, MIG, BREAKER),
        options=(
            STUCK_FOR_OPTION,
            MAX_DELETIONS_OPTION,
            Option(
                "already_deleted",
                "int",
                "How many pods earlier tasks of this converge have force-deleted. They count against O(max_deletions).",
                default=0,
                version_added="1.1.0",
                variables=(),
            ),
        ),
    ),
    Group(
        fragment="_breaker",
        modules=(PLAN, BREAKER),
        options=(
            Option(
                "confirm_within",
                "str",
                "How long to wait for the manager that a deleted pod had blocked to continue.",
                default="60",
            ),
            Option(
                "remove_finalizers",
                "bool",
                "Remove a stuck pod's finalizers. Whatever their owner had yet to clean up is left.",
                default=False,
            ),
            Option(
                "force_driver_pods",
                "bool",
                "Force-delete stuck driver pods too. Their process may live on, and keep the driver's lock.",
                default=False,
            ),
            Option(
                "force_user_pods",
                "bool",
                "Force-delete users' stuck GPU pods too. Their process may live on, beside its replacement.",
                default=False,
            ),
        ),
    ),
    Group(
        fragment="_operator",
        modules=(PLAN, VALUES),
        options=(
            Option(
                "overrides",
                "dict",
                "Values for the GPU Operator's chart. They are merged over O(src), or else over the release's own "
                "values.",
                aliases=("operator_values",),
                variables=("operator_values",),
            ),
            Option(
                "src",
                "list",
                "Values files on the controller, merged in order as Helm merges them. They replace the release's own "
                "values.\n"
                "Each may be a plain file, an umbrella chart's values, a Flux HelmRelease, an Argo CD Application, a "
                "Kustomization, a helmfile, a Rancher C(fleet.yaml), a k3s HelmChart, a Cluster API HelmChartProxy "
                "or a ClusterPolicy, of up to 4 MiB, 50 levels and 500,000 values.",
                elements="raw",
                aliases=("operator_values_files",),
                variables=("operator_values_files",),
                from_text="lines",
            ),
            Option(
                "values_key",
                "str",
                "The umbrella chart's key or the manifest's name, for a file in which several could be meant.",
                no_log=False,
            ),
            Option(
                "dest",
                "path",
                "A file to write the values to, unless a finding is an error. Only the lines that have to change are "
                "touched.\n"
                "A new file, or one that O(src) does not list, gets the whole result. One of O(src), or any existing "
                "file when there is no O(src), gets just the overrides and what we add.\n"
                "A file whose tool would not use the change, as for values inside a string, is not edited, and a "
                "finding holds the change.",
                aliases=("operator_values_dest",),
                variables=("operator_values_dest",),
            ),
            Option(
                "fix",
                "bool",
                "Apply the remedies that only allow more, which are tolerations, the driver's memory and its probe.",
                default=False,
            ),
            Option(
                "cuda_version",
                "str",
                "The newest CUDA that workloads use, such as V(12.8). A driver that is too old for it is an error.",
            ),
            Option(
                "allow_fleet_outage",
                "bool",
                "Allow values that take working drivers, or the device plugin, from all nodes at once. Running jobs "
                "then die, and no budget, canary, drain or busy check applies. C(allow_driver_restart) does not "
                "allow that.\n"
                "A pause, a closed window, a pool with C(allow_driver_restart=false) and a selection still refuse "
                "such values.",
                default=False,
                version_added="1.1.0",
            ),
            Option(
                "force_conflicts",
                "bool",
                "Let Helm 4 overwrite what was edited by hand in the ClusterPolicy.",
                default=False,
            ),
            Option(
                "rollback_driver",
                "bool",
                "If a new driver version fails on its canary, return to the driver's earlier values.\n"
                "The version is remembered, and is not applied again without C(retry_failed).",
                default=False,
            ),
            Option(
                "emergency_patch",
                "bool",
                "In a recovery, patch the curing values into the ClusterPolicy although something else owns it.",
                default=False,
            ),
            Option(
                "rollback_pending",
                "bool",
                "End a revision that another Helm left in C(pending-*), and roll it back. Make sure that this Helm "
                "is dead.\n"
                "A revision that a killed run of this collection left pending needs no option.",
                default=False,
            ),
            MIG_CONFIG_OPTION,
            Option(
                "mig_configs",
                "raw",
                "MIG definitions by name. Each is a count by profile, for every GPU alike, or mig-parted's own list "
                "of entries.\n"
                "They may also come as mig-parted's file, a ConfigMap or the operator's values, each as a mapping, "
                "as text, or as the path of a file on the controller.\n"
                "They are published in a ConfigMap that replaces the stock one, so the stock configs in use are "
                "carried over.",
                from_text="verbatim",
            ),
            Option(
                "chart_ref",
                "str",
                "The chart, as Helm names it. A repository's alias and the chart's name, a path, or with "
                "O(chart_repo_url) just the name.",
                default="nvidia/gpu-operator",
            ),
            Option("chart_repo_url", "str", "The URL of the chart's repository."),
            Option(
                "chart_version",
                "str",
                "The chart's version. By default the installed one is kept, and a first install takes the newest.",
            ),
            Option(
                "operator_owner",
                "str",
                "Who applies the values. For an external owner nothing is applied, and a finding holds the change to "
                "commit.\n"
                "V(auto) takes Flux, Argo CD, Rancher Fleet, a k3s HelmChart and an umbrella chart for external. "
                "Terraform cannot be detected.\n"
                "With no Helm release and no such owner, as under OLM, the ClusterPolicy and its ConfigMaps are "
                "written directly.",
                default="auto",
                choices=("auto", "helm", "external"),
            ),
            Option(
                "operator_release",
                "str",
                "The release's name for a first install. An installed operator's is discovered.",
                default="gpu-operator",
            ),
            Option(
                "operator_namespace",
                "str",
                "The namespace for a first install. An installed operator's is discovered.",
                default=DEFAULT_NAMESPACE,
            ),
            Option(
                "ignore_findings",
                "list",
                "The ids of findings about the values to leave out, such as V(unknown-key).",
                elements="str",
                from_text="words",
            ),
            Option(
                "steps",
                "list",
                "Consider only these steps of a converge, and only the values that they need. By default, all. "
                "V(quarantine) is always considered.",
                choices=STEPS,
                elements="str",
                variables=(),
            ),
        ),
    ),
    # These modules gained the options later than the others.
    Group(
        modules=(DRAIN, MIG),
        options=(replace(MAX_DELETIONS_OPTION, version_added="1.1.0"),),
    ),
    Group(
        modules=(DRIVER, DRAIN, MIG),
        options=(replace(STUCK_FOR_OPTION, version_added="1.1.0"),),
    ),
    Group(
        modules=(DRIVER, NODE_ROLLOUT),
        options=(
            Option(
                "only_broken",
                "bool",
                "Leave drivers that work alone, even if they are outdated.",
                default=False,
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(ACCESS,),
        options=(
            Option(
                "access_tier",
                "str",
                "V(read) allows diagnosis, the inventory and check mode.\n"
                "V(taints) adds taints, and the tolerations of the stand-alone GPU DaemonSets that exist now.\n"
                "V(rollouts) adds drains, driver rollouts, MIG changes by label, repairs and acceptance tests.\n"
                "V(exec) adds MIG changes by C(exec), and resets of GPUs.\n"
                "V(reboot) adds privileged pods, which amount to root on every node.",
                default="read",
                choices=("read", "taints", "rollouts", "exec", "reboot"),
                aliases=("tier",),
                variables=("access_tier",),
            ),
            Option(
                "access_name",
                "str",
                "The name of the account and of its roles. By default, C(gpuops-fleet-) and the tier.",
                aliases=("name",),
                variables=("access_name",),
            ),
            Option(
                "access_state",
                "str",
                "Whether the account is to exist.",
                default="present",
                choices=("present", "absent"),
                aliases=("state",),
                variables=("access_state",),
            ),
            Option(
                "access_release",
                "bool",
                "Also allow reading the operator's Helm release, which a fleet file that declares values or MIG "
                "configs needs. This opens every Secret in that namespace.",
                default=False,
            ),
            Option(
                "taint_at_admission",
                "bool",
                "Above the tier V(read), also allow keeping the admission policy. An account that may create such "
                "policies can rewrite any object in the cluster. It may also create nodes, to try the policy out in "
                "a dry run.",
            ),
            Option(
                "daemonsets",
                "list",
                "The stand-alone DaemonSets whose tolerations it may patch, as C(namespace/name). By default they "
                "are discovered.",
                elements="str",
                from_text="words",
            ),
        ),
    ),
    Group(
        modules=(INFO,),
        options=(
            replace(
                MIG_CONFIG_OPTION, doc="The declared MIG config, for the progress in C(goals).", version_added="1.1.0"
            ),
            Option(
                "warn",
                "bool",
                "Whether findings of the severity V(warning) are also printed as Ansible's warnings.",
                default=True,
                variables=(),
                version_added="1.1.0",
            ),
            Option(
                "detailed",
                "bool",
                "Say more of each node, and cut no list. On a large fleet the result can outgrow an AWX event, so "
                "use it with C(no_log).",
                default=False,
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(PLAN,),
        options=(
            Option(
                "done",
                "list",
                "The steps that this converge has run. The plan first waits for the cluster to finish reacting to "
                "the last one.",
                elements="str",
                variables=(),
            ),
            Option(
                "settle_timeout",
                "str",
                "How long a plan waits for the cluster to finish reacting to the previous step.",
                default="30m",
            ),
        ),
    ),
    Group(
        modules=(DRAIN,),
        options=(
            _with_defaults(DRAIN_OPTION, scope="all", busy="evict", ignore_daemonsets=True),
            Option(
                "state",
                "str",
                "V(drained) cordons and empties the nodes within the budget, and holds them.\n"
                "V(cordoned) holds them at once. It evicts nothing, and no budget, pause or window refuses it.\n"
                "V(uncordoned) returns held, failed and interrupted nodes to service, and clears their failures.",
                default="drained",
                choices=("drained", "cordoned", "uncordoned"),
                variables=(),
            ),
            Option(
                "reason",
                "str",
                "Why the nodes are held. Every report shows it, and a node can be held for several reasons.\n"
                "Giving one for a failed node acknowledges the failure, so that the rollout can go on with the rest.",
            ),
            Option(
                "at_once",
                "int",
                "How many nodes this task and others beside it drain together, as under C(serial). More than "
                "O(max_unavailable) is refused in each of them.",
                default=1,
                variables=(),
            ),
            Option(
                "verify",
                "bool",
                "Before a node is uncordoned, wait up to O(node_timeout) until its pods and resources show working "
                "GPUs.",
                default=True,
            ),
            Option(
                "restore_mig",
                "bool",
                "While verifying, apply the node's selected MIG config again if its layout is lost, as after a "
                "reboot. This evicts nothing.",
                default=False,
            ),
            Option(
                "lift_any_cordon",
                "bool",
                "Also lift a cordon that someone else set. Otherwise a node with only such a cordon fails the task.",
                default=False,
            ),
            Option(
                "keep_other_holds",
                "bool",
                "Lift only the hold for O(reason). A node that is also out for another reason then stays out, with a "
                "warning.",
                default=False,
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(CONVERGE,),
        options=(
            Option(
                "plan_out",
                "str",
                "In check mode, a file on the controller to save the plan to. The plan also becomes an artifact of the "
                "AWX job, and with V(artifact) it is only that.",
            ),
            Option(
                "plan_in",
                "raw",
                "A saved plan, as a file on the controller, or V(artifact) for that of an earlier job of the AWX "
                "workflow.\n"
                "The run does only what the plan holds, and evicts only the workloads that it names. Another cluster "
                "or changed input is refused.",
                never_blank=True,
            ),
        ),
    ),
    Group(
        modules=(PAUSE,),
        options=(
            replace(NODES_OPTION, doc="Exactly these nodes. With neither O(nodes) nor O(selector), the whole cluster."),
            SELECTOR_OPTION,
            Option(
                "state", "str", "Whether to set the pause or to lift it.", "paused", ("paused", "resumed"), variables=()
            ),
            Option("reason", "str", "Why work is paused. Every report shows it."),
        ),
    ),
    Group(
        modules=(REBOOT,),
        options=(
            Option(
                "reason",
                "str",
                "Why the nodes are rebooted. No node is rebooted twice in a row for the same reason, so the task can "
                "run on a schedule.\n"
                "Without a reason, runs with the same selection count as one until all of its nodes are done. The "
                "next run then reboots them again.",
            ),
        ),
    ),
    Group(
        modules=(NODE_ROLLOUT,),
        options=(
            MIG_CONFIG_OPTION,
            Option(
                "steps",
                "list",
                "Which changes to make. V(driver_rollout) is the driver, V(mig) the MIG layout, and V(sharing) "
                "time-slicing and MPS. Each includes V(quarantine), which alone only quarantines faulty nodes.\n"
                "The other steps of a converge are accepted and ignored, so that its list of steps can be passed as "
                "it is.",
                default=["driver_rollout", "mig", "sharing"],
                choices=STEPS,
                elements="str",
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(EXPORT,),
        options=(
            Option(
                "export_dest",
                "path",
                "The fleet file to write. A file that exists with other content is not overwritten.",
                default="fleet.yml",
            ),
        ),
    ),
    Group(
        modules=(BUNDLE,),
        options=(
            Option(
                "support_bundle_dest",
                "path",
                "The archive to write, as a gzipped tar file that only its owner can read. It replaces an earlier one.",
                default="gpu-support-bundle.tar.gz",
            ),
            Option(
                "support_bundle_size",
                "str",
                "The most that the archive may hold before compression, from V(64Ki) to V(1Gi). What is left out is "
                "listed in the archive.",
                default="20Mi",
            ),
        ),
    ),
    Group(
        modules=(TAINT,),
        options=(
            Option(
                "state",
                "str",
                "V(absent) removes the taints, whoever set them. The effect and the value may then be left out.",
                default="present",
                choices=("present", "absent"),
                variables=(),
            ),
            Option(
                "watch",
                "str",
                "How long to keep following nodes afterwards, tainting each that is new or relabelled.\n"
                "Check mode does not watch.",
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(VALUES,),
        options=(
            Option(
                "offline",
                "bool",
                "Use no cluster, as in a check of a pull request. The checks that need one are left out.",
                default=False,
                variables=(),
            ),
            Option(
                "apply",
                "bool",
                "Put the values in force, by running Helm or, for an operator with no release, by writing the "
                "ClusterPolicy.\n"
                "Helm must be on the C(PATH). It gets this task's login and the values without any file on disk.\n"
                "The task does not wait for the operator, and does not return RV(release_values).",
                default=False,
                version_added="1.1.0",
                variables=(),
            ),
            Option(
                "helm_folder",
                "path",
                "Like O(apply), but leaves Helm to a later M(kubernetes.core.helm) task, and returns RV(helm) for "
                "that task.\n"
                "The values and a kubeconfig are written to this private folder. Remove it afterwards.\n"
                "Prefer O(apply), which also notices another person's upgrade and finishes an upgrade that was "
                "killed.",
                variables=(),
            ),
        ),
    ),
    Group(
        modules=(MIG,),
        options=(
            Option(
                "config",
                "str",
                "The name of a config that the nodes' MIG manager knows. Needed unless O(pools) name theirs.",
                aliases=("mig_config",),
                variables=("mig_config",),
            ),
            Option(
                "method",
                "str",
                "How the layout is changed.\n"
                "V(label) sets the node's label, or restarts its manager if the label is already right.\n"
                "V(exec) pauses the operands that hold the GPUs, and runs C(nvidia-mig-parted) in the manager's pod. "
                "Use it where the manager hangs, as on Talos. It needs the permission to exec there.",
                default="label",
                choices=("label", "exec"),
                aliases=("mig_method",),
                variables=("mig_method",),
            ),
        ),
    ),
)

# Variables that the roles read themselves.
REPORT_VARIABLES = (
    Option(
        "report_json",
        "str",
        "A file on the controller to write the report to as JSON. It covers every cluster of the playbook.",
    ),
    Option("report_html", "str", "A file on the controller to write the report to as one HTML page."),
    Option(
        "report_metrics",
        "str",
        "A file on the controller to write metrics to, in Prometheus' text format. It needs the Python library "
        "C(prometheus_client).",
    ),
    Option(
        "fail_on",
        "str",
        "Fail the play if the fleet has a finding that is this severe or worse, so that a schedule can page.",
        default="never",
        choices=("never", "error", "warning"),
    ),
    Option(
        "fail_on_drift",
        "bool",
        "Fail if the cluster, as the run leaves it, differs from what is declared. Meant for check mode.",
        default=False,
    ),
)
MAINTENANCE_VARIABLES = (
    Option(
        "maintenance_tasks", "str", "A file of tasks, which run on the host. A relative path starts at the playbook."
    ),
    Option("node", "str", "The host's name as a Node. By default, its name in the inventory."),
)
