---
argument_specs:
  main:
    short_description: Keep a ServiceAccount with the least rights for one tier of work
    version_added: 1.0.0
    description:
      - Run it as an administrator. The account is in the namespace C(gpuops-fleet).
      - Any other option of M(gpuops.fleet.gpu_fleet_access) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_access_tier:
        description: Each tier includes those before it. By default, V(read).
        type: str
        choices: [read, taints, rollouts, exec]
      gpu_fleet_access_name:
        description: The account's name. By default, C(gpuops-fleet-) and the tier.
        type: str
      gpu_fleet_access_release:
        description: Also allow reading the operator's Helm release, and with it every Secret in that namespace.
        type: raw
      gpu_fleet_access_state:
        description: V(absent) removes the account and its roles.
        type: str
        choices: [present, absent]
