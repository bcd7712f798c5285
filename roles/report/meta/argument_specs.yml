---
argument_specs:
  main:
    short_description: Show the state of a GPU fleet
    version_added: 1.0.0
    description:
      - Prints each node's health, and the findings with their remedies. It changes nothing.
      - The options here are checked when the role starts. The entry point C(variables) lists all that the role reads.
      - Give the others under C(vars), not as bare parameters of the role.
    options:
      gpu_fleet_selector:
        description: Cover only the nodes that match this label selector.
        type: raw
      gpu_fleet_report_json:
        description: A file on the controller to write the report to as JSON. It covers every cluster of the playbook.
        type: str
      gpu_fleet_report_html:
        description: A file on the controller to write it to as one HTML page.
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
        description: The declared MIG config, for the progress in C(goals).
        type: str
        version_added: 1.1.0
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
