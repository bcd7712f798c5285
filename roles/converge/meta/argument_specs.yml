---
argument_specs:
  main:
    short_description: Take a GPU fleet to its declared state
    version_added: 1.0.0
    description:
      - Plans, then runs each step that has work, in the order operator, tolerations, taints, driver_recovery, driver_rollout, mig.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_pools:
        description: Groups of nodes, each with a C(name), a C(selector) or C(nodes), and options of its own.
        type: raw
      gpu_fleet_operator_values:
        description: Values for the GPU Operator's chart, merged over the release's own.
        type: raw
      gpu_fleet_allow_driver_restart:
        description: Allow a working driver to be restarted.
        type: raw
      gpu_fleet_fail_on_drift:
        description: Fail if the cluster, as the run leaves it, differs from what is declared. Meant for check mode.
        type: raw
      gpu_fleet_mig_configs:
        description: MIG definitions by name, or a file that holds them.
        type: raw
