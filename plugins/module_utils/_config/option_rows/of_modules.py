"""The options that only one or a few modules take, and that have no doc fragment."""

from __future__ import annotations

from dataclasses import replace

from ..module_names import (
    ACCESS,
    BUNDLE,
    CONVERGE,
    DRAIN,
    DRIVER,
    EXPORT,
    INFO,
    MIG,
    NODE_ROLLOUT,
    PAUSE,
    PLAN,
    REBOOT,
    TAINT,
    VALUES,
)
from ..schema import Group, Option
from .shared import (
    DRAIN_OPTION,
    MAX_DELETIONS_OPTION,
    MIG_CONFIG_OPTION,
    NODES_OPTION,
    SELECTOR_OPTION,
    STEPS,
    STUCK_FOR_OPTION,
    _with_defaults,
)

GROUPS = (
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
                "Return more facts about each node, and do not shorten long lists. On a large fleet the result can "
                "outgrow an AWX event, so use it with C(no_log).",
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
                "Giving a reason for a failed node acknowledges the failure, so that the rollout can go on with the "
                "rest.",
            ),
            Option(
                "at_once",
                "int",
                "How many nodes this task and others beside it drain together, as under C(serial). If that is more "
                "than O(max_unavailable), each of the tasks is refused.",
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
                "In check mode, a file on the controller to save the plan to. The plan also becomes an artifact of "
                "the AWX job. With V(artifact), no file is written.",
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
            replace(NODES_OPTION, doc="The nodes to pause. With neither O(nodes) nor O(selector), the whole cluster."),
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
                "Why the nodes are rebooted. No node is rebooted twice for the same reason, so the task can run on "
                "a schedule.\n"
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
