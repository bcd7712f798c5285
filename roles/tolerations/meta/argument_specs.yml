---
argument_specs:
  main:
    short_description: Let the GPU stack tolerate the fleet's taints
    version_added: 1.0.0
    description:
      - Uses the operator's values where there is an operator, and patches stand-alone DaemonSets. It taints nothing.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_pools:
        description: Groups of nodes, each with a C(name), a C(selector) or C(nodes), and options of its own.
        type: raw
      gpu_fleet_taints:
        description: The taints for nodes whose pool names none.
        type: raw
      gpu_fleet_eksctl_config:
        description: An eksctl ClusterConfig, whose GPU groups' taints are tolerated too.
        type: raw
