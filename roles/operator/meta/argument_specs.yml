---
argument_specs:
  main:
    short_description: Install or upgrade the GPU Operator
    version_added: 1.0.0
    description:
      - Makes at most one Helm upgrade, which holds the values, the tolerations and the MIG definitions.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_operator_values:
        description: Values for the GPU Operator's chart, merged over the release's own.
        type: raw
      gpu_fleet_allow_driver_restart:
        description: Allow a working driver to be restarted.
        type: raw
      gpu_fleet_mig_configs:
        description: MIG definitions by name, or a file that holds them.
        type: raw
