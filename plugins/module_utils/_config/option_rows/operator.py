"""The options for the GPU Operator's values."""

from __future__ import annotations

from ..._gpu.operator import DEFAULT_NAMESPACE
from ..module_names import PLAN, VALUES
from ..schema import Group, Option
from .shared import MIG_CONFIG_OPTION, STEPS

GROUPS = (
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
                "For a values file that holds several charts or manifests, the key or the name of the one that is "
                "the GPU Operator's.",
                no_log=False,
            ),
            Option(
                "dest",
                "path",
                "A file to write the values to, unless a finding is an error. Only the lines that have to change "
                "are touched.\n"
                "A file that O(src) lists gets only your overrides and the values that the collection adds. So does "
                "an existing file when there is no O(src). Any other file gets the complete values.\n"
                "A file whose tool would not use the change, as for values inside a string, is not edited, and a "
                "finding holds the change.",
                aliases=("operator_values_dest",),
                variables=("operator_values_dest",),
            ),
            Option(
                "fix",
                "bool",
                "Apply the remedies that only loosen a limit, which are more tolerations, more memory for the "
                "driver, and a longer startup probe.",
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
                "In a recovery, patch the values that repair the driver into the ClusterPolicy, even if another "
                "tool owns the ClusterPolicy.",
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
)
