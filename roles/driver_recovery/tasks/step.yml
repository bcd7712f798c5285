---
- name: Break deadlocks
  gpuops.fleet.stuck_pod_breaker:
    fleet_variables: true
    already_deleted: "{{ __gpu_fleet_deleted }}"
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
