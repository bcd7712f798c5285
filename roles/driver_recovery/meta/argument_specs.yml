---
argument_specs:
  main:
    short_description: Free deadlocked GPU nodes
    description:
      - Breaks operand deadlocks where that disturbs no workload.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
    options:
      gpu_fleet_stuck_for:
        description: How far past its deletion deadline an operand pod must be.
        type: raw
