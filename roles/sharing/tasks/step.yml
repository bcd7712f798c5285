---
- name: Change how the nodes share their GPUs
  gpuops.fleet.gpu_node_rollout:
    fleet_variables: true
    steps: "{{ __gpu_fleet_plan.next_steps }}"
    already_deleted: "{{ __gpu_fleet_deleted }}"
    started_at: "{{ __gpu_fleet_plan.started_at }}"
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
