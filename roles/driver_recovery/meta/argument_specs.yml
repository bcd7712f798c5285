---
argument_specs:
  main:
    short_description: Mend broken GPU drivers
    version_added: 1.0.0
    description:
      - Breaks deadlocks, puts the values that cure a driver through Helm, and replaces just the broken pods.
      - It applies no other values, and restarts no driver that works.
      - The options here are checked when the role starts. The entry point C(variables) lists all that the role reads.
      - Give the others under C(vars), not as bare parameters of the role.
    options:
      gpu_fleet_stuck_for:
        description: How far past its deletion deadline an operand pod must be.
        type: raw
      gpu_fleet_emergency_patch:
        description: Patch the curing values into the ClusterPolicy although something else owns it.
        type: raw
  # Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
  variables:
    short_description: Every variable that the role reads
    version_added: 1.1.0
    description:
      - This entry point is documentation, and has no tasks.
      - Each variable may also be text, as from an AWX survey. Times are seconds, or durations such
        as V(20m).
    options:
      gpu_fleet_kubeconfig:
        description:
          - A kubeconfig, as a path or as a mapping. Several paths, separated by colons, are merged
            as kubectl merges them.
          - On a local connection the file is looked for as Ansible looks for files, and may be vaulted.
        type: raw
      gpu_fleet_context:
        description: The kubeconfig's context to use.
        type: str
      gpu_fleet_host:
        description: The API server's URL.
        type: str
      gpu_fleet_api_key:
        description: A bearer token.
        type: str
      gpu_fleet_username:
        description: The user, for basic authentication.
        type: str
      gpu_fleet_password:
        description: The password, for basic authentication.
        type: str
      gpu_fleet_validate_certs:
        description: Whether to verify the API server's certificate.
        type: bool
      gpu_fleet_verify_ssl:
        description: Another name for C(gpu_fleet_validate_certs).
        type: bool
      gpu_fleet_ca_cert:
        description: The file of the CA that signed the API server's certificate.
        type: path
      gpu_fleet_ssl_ca_cert:
        description: Another name for C(gpu_fleet_ca_cert).
        type: path
      gpu_fleet_client_cert:
        description: The file of a client certificate.
        type: path
      gpu_fleet_cert_file:
        description: Another name for C(gpu_fleet_client_cert).
        type: path
      gpu_fleet_client_key:
        description: The file of the client certificate's key.
        type: path
      gpu_fleet_key_file:
        description: Another name for C(gpu_fleet_client_key).
        type: path
      gpu_fleet_proxy:
        description:
          - The URL of a proxy. It overrides the kubeconfig's C(proxy-url), which overrides E(HTTPS_PROXY).
          - Running a command in a pod needs an C(http://) proxy. A C(socks5://) proxy needs the Python
            library PySocks.
        type: str
      gpu_fleet_no_proxy:
        description: Hosts, domains and networks that are reached without the proxy, separated by
          commas.
        type: str
      gpu_fleet_proxy_headers:
        description: Headers for the proxy.
        type: dict
        options:
          proxy_basic_auth:
            description: V(user:password), sent as C(Proxy-Authorization).
            type: str
          basic_auth:
            description: V(user:password), sent as C(Authorization).
            type: str
          user_agent:
            description: The C(User-Agent) to send.
            type: str
      gpu_fleet_persist_config:
        description: Whether to write an C(auth-provider)'s refreshed tokens back to the kubeconfig.
        type: bool
      gpu_fleet_impersonate_user:
        description: The user to act as, in place of the kubeconfig's C(as).
        type: str
      gpu_fleet_impersonate_groups:
        description: The groups to act as, in place of the kubeconfig's C(as-groups).
        type: list
        elements: str
      gpu_fleet_request_timeout:
        description: The deadline of each request.
        type: str
        default: '30'
      gpu_fleet_cluster_id:
        description: Refuse any cluster but this one. The id is the UID of the C(kube-system) namespace.
        type: str
      gpu_fleet_nodes:
        description:
          - The names of the nodes to work on. An empty list selects none.
          - With neither C(gpu_fleet_nodes) nor C(gpu_fleet_selector), the task covers all GPU nodes
            and the members of C(gpu_fleet_pools).
        type: list
        elements: str
      gpu_fleet_selector:
        description: A label selector for the nodes to work on, in kubectl's syntax or as a mapping.
          It must not be empty.
        type: raw
      gpu_fleet_pools:
        description:
          - Groups of nodes with options of their own. Each has a C(name), a C(selector) or C(nodes),
            and any of the taint, label, driver, MIG, sharing, health and rollout options, which replace
            the task's. The MIG options are C(mig_config) and C(mig_method).
          - Pools may overlap, as long as they do not set one option to different values for the same
            node.
        type: list
        elements: raw
      gpu_fleet_gpus:
        description: How many GPUs each node should have. A node with fewer is not healthy, and fails
          verification.
        type: int
        version_added: 1.1.0
      gpu_fleet_gpu_resources:
        description:
          - Patterns of further resource names that mean a GPU, such as V(example.com/gpu-*).
          - A pod that asks for such a resource makes its node busy, and a node that offers one is
            serving.
        type: list
        elements: str
        version_added: 1.1.0
      gpu_fleet_sharing:
        description:
          - How many pods share each GPU or MIG device, as C(time_slicing) or C(mps) with a number,
            or V(none).
          - Each node is drained first, and verified by the resources that it then offers.
        type: raw
        version_added: 1.1.0
      gpu_fleet_deep_health:
        description: Read the metrics of every node's dcgm-exporter, which takes a request for each
          node and the Python library C(prometheus_client). Otherwise they are read only for nodes
          that show another sign of a fault.
        type: bool
        default: false
        version_added: 1.1.0
      gpu_fleet_mig_config:
        description:
          - The MIG config, which is a stock one such as V(all-balanced) or one of C(mig_configs).
          - A pool's own config replaces it.
        type: str
      gpu_fleet_driver:
        description:
          - A pool's own driver, as fields of an NVIDIADriver with at least C(version). V(default)
            moves nodes back to the fleet's driver.
          - The other fields follow the operator's values, and nodes move one by one. Outside a pool,
            only V(default) is allowed.
        type: raw
        version_added: 1.1.0
      gpu_fleet_taints:
        description:
          - A list of taints, each written V(key=value:Effect) or as a mapping with C(key), C(effect),
            and C(value) or C(value_from_label). eksctl's mapping from keys to V(value:Effect), and
            V(NO_SCHEDULE), are understood too.
          - A taint with C(value_from_label) follows that label of the node, and stays as it is while
            the label is missing. With C(strip_suffixes) it leaves out the C(-SHARED) and C(-MIG-)
            endings of the product label.
        type: raw
      gpu_fleet_eksctl_config:
        description:
          - An eksctl ClusterConfig, as a YAML or JSON file on the controller or as a mapping.
          - The taints of its GPU node groups are tolerated too, also for groups that are scaled to
            zero.
        type: raw
      gpu_fleet_adopt_taints:
        description:
          - Also tolerate the undeclared taints of live GPU nodes.
          - Without this they are only reported, because such a taint may be a quarantine.
        type: bool
        default: false
      gpu_fleet_daemonsets:
        description:
          - The DaemonSets that must tolerate the taints, as V(namespace/name) or just a name.
          - By default, the device plugins, feature discovery and NFD workers that the GPU Operator
            does not own.
        type: list
        elements: str
      gpu_fleet_wait_timeout:
        description: How long to wait for the DaemonSets' pods on the tainted nodes.
        type: str
        default: 5m
      gpu_fleet_taint_at_admission:
        description:
          - V(true) keeps a MutatingAdmissionPolicy that taints nodes as they register, and V(false)
            removes it.
          - A cluster has one such policy, built from this task's taints and pools. Where the API
            is not served, the task warns. Left out, the policy is left alone.
        type: bool
      gpu_fleet_labels:
        description:
          - Node labels, as a mapping. They are kept and pruned as taints are.
          - A label whose change would take a node's GPUs away at once is refused.
        type: raw
        version_added: 1.1.0
      gpu_fleet_prune:
        description: Remove the taints and labels that this collection set earlier and that are no
          longer declared. Others stay.
        type: bool
        default: false
      gpu_fleet_toleration_check:
        description: What to do about a taint that would keep a GPU operand, the NFD worker or a device
          plugin off its node.
        type: str
        choices: [fail, warn, skip]
        default: fail
      gpu_fleet_allow_eviction:
        description: Allow a V(NoExecute) taint that evicts running pods.
        type: bool
        default: false
      gpu_fleet_max_parallel:
        description:
          - How many nodes all runs together may be working on.
          - Each change starts on one node, and goes on to others only once it has worked there.
        type: int
        default: 1
      gpu_fleet_max_unavailable:
        description:
          - How many GPU nodes may be out of service for any reason, in the whole cluster. A percentage
            is rounded up.
          - A node that is already out of service can be worked on at the limit. If the limit is reached
            and no node is about to return, the remaining nodes are skipped.
        type: str
        default: 25%
      gpu_fleet_max_reserved:
        description:
          - How many busy nodes may be reserved at once. By default, as many as C(gpu_fleet_max_unavailable)
            allows beside the nodes that are already out of service.
          - With a larger number, a reserved node counts only for its idle GPUs, and each run lifts
            reservations until the idle GPUs are within C(gpu_fleet_max_unavailable). The nodes of
            one ended job do not count while the run changes them.
        type: str
        version_added: 1.1.0
      gpu_fleet_max_failures:
        description: How many nodes may fail, counted across runs, before a change stops. A stopped
          change is not applied to any further node that still works.
        type: int
        default: 0
      gpu_fleet_retry_failed:
        description: Try again on nodes that failed in earlier runs, and do not count those failures.
        type: bool
        default: false
      gpu_fleet_node_timeout:
        description: How long a drained node may take until its GPUs are verified. The default is
          15 minutes for MIG, 10 minutes for sharing, and for a driver the time that its startup probe
          allows plus 10 minutes.
        type: str
      gpu_fleet_start_within:
        description: Take no new node after this long.
        type: str
      gpu_fleet_start_before:
        description: Take no new node after this time, which is the nearest V(HH:MM) in UTC, or an
          RFC 3339 time.
        type: str
      gpu_fleet_drain:
        description: How a node is emptied.
        type: dict
        options:
          scope:
            description: Evict the pods that use a GPU, or all that C(kubectl drain) would.
            type: str
            choices: [gpu, all]
            default: gpu
          busy:
            description:
              - What to do when GPU pods are running. Skip the node, cordon it and wait for them,
                reserve it until they have ended, in this run or a later one, or evict them.
              - A rollout skips unless this is set. Any value but V(evict) also refuses values that
                would make NVIDIA's upgrade controller evict jobs.
            type: str
            choices: [skip, wait, reserve, evict]
          evict_after:
            description: Under C(gpu_fleet_drain.busy=reserve), evict whole jobs after this RFC 3339
              time, or once a node has been reserved for this long.
            type: str
            version_added: 1.1.0
          evict_services:
            description:
              - Under V(reserve) and V(wait), evict pods that never end, such as a Deployment's, once
                the node's jobs have ended.
              - Their disruption budgets apply. Without this, a node with such a pod is skipped.
            type: bool
            default: false
            version_added: 1.1.0
          timeout:
            description: How long the drain may take. If jobs are still running by then, the node
              is skipped. If evictions have not finished, the node fails.
            type: str
            default: '600'
          force:
            description: Evict pods that no controller would recreate.
            type: bool
            default: false
          delete_emptydir_data:
            description: Evict pods that have an C(emptyDir) volume, whose data is lost. A volume
              that is in memory and mounted at C(/dev/shm) does not need this option.
            type: bool
            default: false
          ignore_do_not_disrupt:
            description:
              - Evict pods that are annotated C(karpenter.sh/do-not-disrupt), C(karpenter.sh/do-not-evict)
                or C(cluster-autoscaler.kubernetes.io/safe-to-evict=false).
              - Otherwise such a pod makes its node busy, and blocks it where C(gpu_fleet_drain.busy=evict).
            type: bool
            default: false
          ignore_daemonsets:
            description: Go ahead although a DaemonSet's pod, which no eviction removes, has been
              given a GPU.
            type: bool
            default: false
          disable_eviction:
            description: Delete pods instead of evicting them, which bypasses their disruption budgets.
            type: bool
            default: false
          skip_wait_for_delete_timeout:
            description: Do not wait for a pod that is this long overdue in Terminating, as on a dead
              node.
            type: str
          runtime_classes:
            description: A pod with one of these runtime classes uses a GPU, unless even the node's
              system pods have it.
            type: list
            elements: str
            default: [nvidia, nvidia-cdi, nvidia-legacy]
          extra_selector:
            description: A label selector for further pods that use a GPU in a way that their spec
              does not show.
            type: raw
      gpu_fleet_batch_by:
        description:
          - Which nodes leave service together, as a batch that counts once against C(gpu_fleet_max_parallel).
            V(job), V(node), or the key of a node label, such as a rack's. By default V(job) under
            C(gpu_fleet_drain.busy=reserve), and otherwise V(node).
          - A job that is larger than C(gpu_fleet_max_unavailable) is done in parts. A label's group
            that is larger is blocked. A label's group is never in service with two driver versions.
        type: str
        version_added: 1.1.0
      gpu_fleet_waves:
        description:
          - How many nodes have a change after each wave, as numbers or percentages, such as V([1,
            10%, 100%]).
          - Waves last across runs, and the canary is part of the first.
        type: list
        elements: str
        version_added: 1.1.0
      gpu_fleet_soak:
        description:
          - How long the nodes of a wave must work before the next wave starts. A node that breaks
            meanwhile stops the change.
          - Without C(gpu_fleet_waves), the first node soaks before all the others.
        type: str
        version_added: 1.1.0
      gpu_fleet_on_gpu_fault:
        description:
          - What to do about a node with a faulty GPU. V(quarantine) closes it to new pods, and evicts
            nothing.
          - V(repair) also empties it as C(gpu_fleet_drain) allows, resets its GPUs or reboots it,
            verifies it and returns it. At its third fault within a week, a node stays out for a person.
        type: str
        choices: [report, quarantine, repair]
        default: report
        version_added: 1.1.0
      gpu_fleet_max_quarantined:
        description:
          - How many nodes may be quarantined at once, in the whole cluster. A percentage is rounded
            up.
          - Further faults are only reported, as an error, because so many point to a common cause.
        type: str
        default: 10%
        version_added: 1.1.0
      gpu_fleet_reboot_method:
        description:
          - How a node may be rebooted. V(pod) runs the host's C(reboot) from a privileged pod, and
            waits for a new boot ID.
          - A node that may be rebooted is drained of all its pods, whatever C(gpu_fleet_drain.scope)
            says.
        type: str
        choices: [none, pod]
        default: none
        version_added: 1.1.0
      gpu_fleet_reboot_image:
        description: The image of the pod that reboots a node. It needs C(sh), C(cat) and C(chroot).
        type: str
        default: busybox:1.37.0
        version_added: 1.1.0
      gpu_fleet_acceptance_test:
        description:
          - A pod that asks for all of a node's GPUs, and must succeed before a node that was changed,
            repaired or held returns to service.
          - V(cuda) runs a CUDA sample on each GPU, V(dcgm) runs C(dcgmi diag -r 2), and V(none) runs
            nothing. A mapping has an C(image), and may have a C(command) and a C(timeout). With C(preset),
            those replace the preset's.
        type: raw
        version_added: 1.1.0
      gpu_fleet_allow_driver_restart:
        description:
          - Allow a working driver to be restarted when its pod is out of date, for whatever reason.
          - A change of values that restarts drivers needs this for the whole fleet.
        type: bool
        default: false
      gpu_fleet_mig_method:
        description:
          - How a MIG layout is changed or restored. Use V(exec) where the MIG manager hangs, as on
            Talos.
          - See the option C(method) of M(gpuops.fleet.mig_config_apply).
        type: str
        choices: [label, exec]
        default: label
      gpu_fleet_stuck_for:
        description: How far past its deletion deadline a pod must be, by the API server's clock,
          before it is force-deleted.
        type: str
        default: '120'
      gpu_fleet_max_deletions:
        description: How many stuck pods one converge, or one task on its own, may force-delete.
        type: int
        default: 10
      gpu_fleet_confirm_within:
        description: How long to wait for the manager that a deleted pod had blocked to continue.
        type: str
        default: '60'
      gpu_fleet_remove_finalizers:
        description: Remove a stuck pod's finalizers. The cleanup that those finalizers stand for
          is then not done.
        type: bool
        default: false
      gpu_fleet_force_driver_pods:
        description: Force-delete stuck driver pods too. Their process may live on, and keep the driver's
          lock.
        type: bool
        default: false
      gpu_fleet_force_user_pods:
        description: Force-delete users' stuck GPU pods too. Their process may live on, beside its
          replacement.
        type: bool
        default: false
      gpu_fleet_operator_values:
        description: Values for the GPU Operator's chart. They are merged over C(gpu_fleet_operator_values_files),
          or else over the release's own values.
        type: dict
      gpu_fleet_operator_values_files:
        description:
          - Values files on the controller, merged in order as Helm merges them. They replace the
            release's own values.
          - Each may be a plain file, an umbrella chart's values, a Flux HelmRelease, an Argo CD Application,
            a Kustomization, a helmfile, a Rancher C(fleet.yaml), a k3s HelmChart, a Cluster API HelmChartProxy
            or a ClusterPolicy, of up to 4 MiB, 50 levels and 500,000 values.
        type: list
        elements: raw
      gpu_fleet_values_key:
        description: For a values file that holds several charts or manifests, the key or the name
          of the one that is the GPU Operator's.
        type: str
      gpu_fleet_operator_values_dest:
        description:
          - A file to write the values to, unless a finding is an error. Only the lines that have
            to change are touched.
          - A file that C(gpu_fleet_operator_values_files) lists gets only your overrides and the
            values that the collection adds. So does an existing file when there is no C(gpu_fleet_operator_values_files).
            Any other file gets the complete values.
          - A file whose tool would not use the change, as for values inside a string, is not edited,
            and a finding holds the change.
        type: path
      gpu_fleet_fix:
        description: Apply the remedies that only loosen a limit, which are more tolerations, more
          memory for the driver, and a longer startup probe.
        type: bool
        default: false
      gpu_fleet_cuda_version:
        description: The newest CUDA that workloads use, such as V(12.8). A driver that is too old
          for it is an error.
        type: str
      gpu_fleet_allow_fleet_outage:
        description:
          - Allow values that take working drivers, or the device plugin, from all nodes at once.
            Running jobs then die, and no budget, canary, drain or busy check applies. C(allow_driver_restart)
            does not allow that.
          - A pause, a closed window, a pool with C(allow_driver_restart=false) and a selection still
            refuse such values.
        type: bool
        default: false
        version_added: 1.1.0
      gpu_fleet_force_conflicts:
        description: Let Helm 4 overwrite what was edited by hand in the ClusterPolicy.
        type: bool
        default: false
      gpu_fleet_rollback_driver:
        description:
          - If a new driver version fails on its canary, return to the driver's earlier values.
          - The version is remembered, and is not applied again without C(retry_failed).
        type: bool
        default: false
      gpu_fleet_emergency_patch:
        description: In a recovery, patch the values that repair the driver into the ClusterPolicy,
          even if another tool owns the ClusterPolicy.
        type: bool
        default: false
      gpu_fleet_rollback_pending:
        description:
          - End a revision that another Helm left in C(pending-*), and roll it back. Make sure that
            this Helm is dead.
          - A revision that a killed run of this collection left pending needs no option.
        type: bool
        default: false
      gpu_fleet_mig_configs:
        description:
          - MIG definitions by name. Each is a count by profile, for every GPU alike, or mig-parted's
            own list of entries.
          - They may also come as mig-parted's file, a ConfigMap or the operator's values, each as
            a mapping, as text, or as the path of a file on the controller.
          - They are published in a ConfigMap that replaces the stock one, so the stock configs in
            use are carried over.
        type: raw
      gpu_fleet_chart_ref:
        description: The chart, as Helm names it. A repository's alias and the chart's name, a path,
          or with C(gpu_fleet_chart_repo_url) just the name.
        type: str
        default: nvidia/gpu-operator
      gpu_fleet_chart_repo_url:
        description: The URL of the chart's repository.
        type: str
      gpu_fleet_chart_version:
        description: The chart's version. By default the installed one is kept, and a first install
          takes the newest.
        type: str
      gpu_fleet_operator_owner:
        description:
          - Who applies the values. For an external owner nothing is applied, and a finding holds
            the change to commit.
          - V(auto) takes Flux, Argo CD, Rancher Fleet, a k3s HelmChart and an umbrella chart for
            external. Terraform cannot be detected.
          - With no Helm release and no such owner, as under OLM, the ClusterPolicy and its ConfigMaps
            are written directly.
        type: str
        choices: [auto, helm, external]
        default: auto
      gpu_fleet_operator_release:
        description: The release's name for a first install. An installed operator's is discovered.
        type: str
        default: gpu-operator
      gpu_fleet_operator_namespace:
        description: The namespace for a first install. An installed operator's is discovered.
        type: str
        default: gpu-operator
      gpu_fleet_ignore_findings:
        description: The ids of findings about the values to leave out, such as V(unknown-key).
        type: list
        elements: str
      gpu_fleet_settle_timeout:
        description: How long a plan waits for the cluster to finish reacting to the previous step.
        type: str
        default: 30m
      gpu_fleet_plan_out:
        description: In check mode, a file on the controller to save the plan to. The plan also becomes
          an artifact of the AWX job. With V(artifact), no file is written.
        type: str
      gpu_fleet_plan_in:
        description:
          - A saved plan, as a file on the controller, or V(artifact) for that of an earlier job of
            the AWX workflow.
          - The run does only what the plan holds, and evicts only the workloads that it names. Another
            cluster or changed input is refused.
        type: raw
      gpu_fleet_report_json:
        description: A file on the controller to write the report to as JSON. It covers every cluster
          of the playbook.
        type: str
      gpu_fleet_report_html:
        description: A file on the controller to write the report to as one HTML page.
        type: str
      gpu_fleet_report_metrics:
        description: A file on the controller to write metrics to, in Prometheus' text format. It
          needs the Python library C(prometheus_client).
        type: str
      gpu_fleet_fail_on:
        description: Fail the play if the fleet has a finding that is this severe or worse, so that
          a schedule can page.
        type: str
        choices: [never, error, warning]
        default: never
      gpu_fleet_fail_on_drift:
        description: Fail if the cluster, as the run leaves it, differs from what is declared. Meant
          for check mode.
        type: bool
        default: false
