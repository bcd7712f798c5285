---
argument_specs:
  main:
    short_description: Mend broken GPU drivers
    version_added: 1.0.0
    description:
      - Breaks deadlocks, puts the values that cure a driver through Helm, and replaces just the broken pods.
      - It applies no other values, and restarts no driver that works.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_stuck_for:
        description: How far past its deletion deadline an operand pod must be.
        type: raw
      gpu_fleet_emergency_patch:
        description: Patch the curing values into the ClusterPolicy although something else owns it.
        type: raw
