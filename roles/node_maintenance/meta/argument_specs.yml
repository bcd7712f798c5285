---
argument_specs:
  main:
    short_description: Run your own tasks on a drained node, and return it once its GPUs work
    version_added: 1.0.0
    description:
      - Each host of the play is a node. Use C(serial) to say how many are out at once, within C(max_unavailable).
      - If a task fails, the node stays cordoned. Running the play again carries on under the same hold.
      - A MIG layout that a reboot wiped is restored before the node is verified.
      - The options here are checked when the role starts. The entry point C(variables) lists all that the role reads.
      - Give the others under C(vars), not as bare parameters of the role.
    options:
      gpu_fleet_maintenance_tasks:
        description: A file of tasks, which run on the host. A relative path starts at the playbook.
        type: str
        required: true
      gpu_fleet_node:
        description: The host's name as a Node. By default, its name in the inventory.
        type: str
      gpu_fleet_reason:
        description: Why the node is held. By default, C(node maintenance).
        type: str
  # Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
  variables:
    short_description: Every variable that the role reads
    version_added: 1.1.0
    description:
      - This entry point is documentation, and has no tasks.
      - Each variable may also be text, as from an AWX survey. Times are seconds, or durations such
        as V(20m).
    options:
      gpu_fleet_maintenance_tasks:
        description: A file of tasks, which run on the host. A relative path starts at the playbook.
        type: str
      gpu_fleet_node:
        description: The host's name as a Node. By default, its name in the inventory.
        type: str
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
            default: all
          busy:
            description:
              - What to do when GPU pods are running. Skip the node, cordon it and wait for them,
                reserve it until they have ended, in this run or a later one, or evict them.
              - A rollout skips unless this is set. Any value but V(evict) also refuses values that
                would make NVIDIA's upgrade controller evict jobs.
            type: str
            choices: [skip, wait, reserve, evict]
            default: evict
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
            default: true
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
      gpu_fleet_deep_health:
        description: Read the metrics of every node's dcgm-exporter, which takes a request for each
          node and the Python library C(prometheus_client). Otherwise they are read only for nodes
          that show another sign of a fault.
        type: bool
        default: false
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
        version_added: 1.1.0
      gpu_fleet_max_deletions:
        description: How many stuck pods one converge, or one task on its own, may force-delete.
        type: int
        default: 10
        version_added: 1.1.0
      gpu_fleet_reason:
        description:
          - Why the nodes are held. Every report shows it, and a node can be held for several reasons.
          - Giving a reason for a failed node acknowledges the failure, so that the rollout can go
            on with the rest.
        type: str
        default: node maintenance
      gpu_fleet_verify:
        description: Before a node is uncordoned, wait up to C(gpu_fleet_node_timeout) until its pods
          and resources show working GPUs.
        type: bool
        default: true
      gpu_fleet_restore_mig:
        description: While verifying, apply the node's selected MIG config again if its layout is
          lost, as after a reboot. This evicts nothing.
        type: bool
        default: true
      gpu_fleet_lift_any_cordon:
        description: Also lift a cordon that someone else set. Otherwise a node with only such a cordon
          fails the task.
        type: bool
        default: false
