---
argument_specs:
  main:
    short_description: Converge MIG layouts
    version_added: 1.0.0
    description:
      - Publishes the definitions through the operator's values, then rolls each pool.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_pools:
        description: Groups of nodes, each with a C(name), a C(selector) or C(nodes), and options of its own.
        type: raw
      gpu_fleet_mig_config:
        description: The MIG config for nodes whose pool names none.
        type: str
      gpu_fleet_mig_configs:
        description: MIG definitions by name, or a file that holds them.
        type: raw
