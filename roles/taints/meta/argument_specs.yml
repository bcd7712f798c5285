---
argument_specs:
  main:
    short_description: Converge the taints of GPU nodes
    version_added: 1.0.0
    description:
      - Gives the GPU stack's pods the tolerations first, if they lack them.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_pools:
        description: Groups of nodes, each with a C(name), a C(selector) or C(nodes), and options of its own.
        type: raw
      gpu_fleet_taints:
        description: The taints for nodes whose pool names none.
        type: raw
      gpu_fleet_taint_at_admission:
        description: Keep, or remove, a policy that taints nodes as they register.
        type: raw
