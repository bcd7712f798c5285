---
argument_specs:
  main:
    short_description: Roll out the GPU driver
    version_added: 1.0.0
    description:
      - Applies the operator's values, then replaces outdated driver pods within the budget.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_operator_values:
        description: Values for the GPU Operator's chart, merged over the release's own.
        type: raw
      gpu_fleet_allow_driver_restart:
        description: Allow a working driver to be restarted.
        type: raw
      gpu_fleet_rollback_driver:
        description: If the canary fails, return to the driver's earlier values and repair it.
        type: raw
