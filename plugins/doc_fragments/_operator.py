# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  overrides:
    description: Values for the GPU Operator's chart. They are merged over O(src), or else over the
      release's own values.
    type: dict
    aliases: [operator_values]
  src:
    description:
      - Values files on the controller, merged in order as Helm merges them. They replace the release's
        own values.
      - Each may be a plain file, an umbrella chart's values, a Flux HelmRelease, an Argo CD Application,
        a Kustomization, a helmfile, a Rancher C(fleet.yaml), a k3s HelmChart, a Cluster API HelmChartProxy
        or a ClusterPolicy, of up to 4 MiB, 50 levels and 500,000 values.
    type: list
    elements: raw
    aliases: [operator_values_files]
  values_key:
    description: For a values file that holds several charts or manifests, the key or the name of
      the one that is the GPU Operator's.
    type: str
  dest:
    description:
      - A file to write the values to, unless a finding is an error. Only the lines that have to change
        are touched.
      - A file that O(src) lists gets only your overrides and the values that the collection adds.
        So does an existing file when there is no O(src). Any other file gets the complete values.
      - A file whose tool would not use the change, as for values inside a string, is not edited,
        and a finding holds the change.
    type: path
    aliases: [operator_values_dest]
  fix:
    description: Apply the remedies that only loosen a limit, which are more tolerations, more memory
      for the driver, and a longer startup probe.
    type: bool
    default: false
  cuda_version:
    description: The newest CUDA that workloads use, such as V(12.8). A driver that is too old for
      it is an error.
    type: str
  allow_fleet_outage:
    description:
      - Allow values that take working drivers, or the device plugin, from all nodes at once. Running
        jobs then die, and no budget, canary, drain or busy check applies. C(allow_driver_restart)
        does not allow that.
      - A pause, a closed window, a pool with C(allow_driver_restart=false) and a selection still
        refuse such values.
    type: bool
    default: false
    version_added: 1.1.0
  force_conflicts:
    description: Let Helm 4 overwrite what was edited by hand in the ClusterPolicy.
    type: bool
    default: false
  rollback_driver:
    description:
      - If a new driver version fails on its canary, return to the driver's earlier values.
      - The version is remembered, and is not applied again without C(retry_failed).
    type: bool
    default: false
  emergency_patch:
    description: In a recovery, patch the values that repair the driver into the ClusterPolicy, even
      if another tool owns the ClusterPolicy.
    type: bool
    default: false
  rollback_pending:
    description:
      - End a revision that another Helm left in C(pending-*), and roll it back. Make sure that this
        Helm is dead.
      - A revision that a killed run of this collection left pending needs no option.
    type: bool
    default: false
  mig_config:
    description:
      - The MIG config, which is a stock one such as V(all-balanced) or one of C(mig_configs).
      - A pool's own config replaces it.
    type: str
  mig_configs:
    description:
      - MIG definitions by name. Each is a count by profile, for every GPU alike, or mig-parted's
        own list of entries.
      - They may also come as mig-parted's file, a ConfigMap or the operator's values, each as a mapping,
        as text, or as the path of a file on the controller.
      - They are published in a ConfigMap that replaces the stock one, so the stock configs in use
        are carried over.
    type: raw
  chart_ref:
    description: The chart, as Helm names it. A repository's alias and the chart's name, a path, or
      with O(chart_repo_url) just the name.
    type: str
    default: nvidia/gpu-operator
  chart_repo_url:
    description: The URL of the chart's repository.
    type: str
  chart_version:
    description: The chart's version. By default the installed one is kept, and a first install takes
      the newest.
    type: str
  operator_owner:
    description:
      - Who applies the values. For an external owner nothing is applied, and a finding holds the
        change to commit.
      - V(auto) takes Flux, Argo CD, Rancher Fleet, a k3s HelmChart and an umbrella chart for external.
        Terraform cannot be detected.
      - With no Helm release and no such owner, as under OLM, the ClusterPolicy and its ConfigMaps
        are written directly.
    type: str
    choices: [auto, helm, external]
    default: auto
  operator_release:
    description: The release's name for a first install. An installed operator's is discovered.
    type: str
    default: gpu-operator
  operator_namespace:
    description: The namespace for a first install. An installed operator's is discovered.
    type: str
    default: gpu-operator
  ignore_findings:
    description: The ids of findings about the values to leave out, such as V(unknown-key).
    type: list
    elements: str
  steps:
    description: Consider only these steps of a converge, and only the values that they need. By default,
      all. V(quarantine) is always considered.
    type: list
    elements: str
    choices: [quarantine, operator, tolerations, taints, driver_recovery, driver_rollout, mig, sharing]
"""
