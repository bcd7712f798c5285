---
- name: Set the taints
  gpuops.fleet.gpu_node_taint:
    fleet_variables: true
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
