---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. Its playbooks are ``converge``, ``diagnose``,
        ``driver_recovery``, ``drain``, ``cordon``, ``uncordon`` and ``access``.
    fragments:
      - first.yml
    modules:
      - description: Make stand\-alone GPU DaemonSets tolerate the fleet's taints
        name: gpu_daemonset_tolerations
        namespace: ''
      - description: Bring every GPU node to a current, working driver
        name: gpu_driver_rollout
        namespace: ''
      - description: Keep a ServiceAccount that may do just one tier of this collection's
          work
        name: gpu_fleet_access
        namespace: ''
      - description: Get facts and a diagnosis for each GPU node
        name: gpu_fleet_info
        namespace: ''
      - description: Work out what a converge would do
        name: gpu_fleet_plan
        namespace: ''
      - description: Hold nodes out of service, and return them once their GPUs work
        name: gpu_node_drain
        namespace: ''
      - description: Converge the taints of GPU nodes
        name: gpu_node_taint
        namespace: ''
      - description: Compute and check the GPU Operator's Helm values
        name: gpu_operator_values
        namespace: ''
      - description: Select a MIG config, and prove the layout
        name: mig_config_apply
        namespace: ''
      - description: Break operand deadlocks where that disturbs no workload
        name: stuck_pod_breaker
        namespace: ''
    objects:
      role:
        - description: Keep a ServiceAccount with the least rights for one tier of
            work
          name: access
          namespace: null
        - description: Take a GPU fleet to its declared state
          name: converge
          namespace: null
        - description: Mend broken GPU drivers
          name: driver_recovery
          namespace: null
        - description: Roll out the GPU driver
          name: driver_rollout
          namespace: null
        - description: Converge MIG layouts
          name: mig
          namespace: null
        - description: Run your own tasks on a drained node, and return it once its
            GPUs work
          name: node_maintenance
          namespace: null
        - description: Install or upgrade the GPU Operator
          name: operator
          namespace: null
        - description: Show the state of a GPU fleet
          name: report
          namespace: null
        - description: Converge the taints of GPU nodes
          name: taints
          namespace: null
        - description: Let the GPU stack tolerate the fleet's taints
          name: tolerations
          namespace: null
    plugins:
      inventory:
        - description: A cluster's GPU nodes as hosts
          name: gpu_nodes
          namespace: null
    release_date: '2026-12-25'
