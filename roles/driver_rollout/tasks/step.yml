---
- name: Roll the driver
  gpuops.fleet.gpu_driver_rollout:
    fleet_variables: true
    only_broken: "{{ __gpu_fleet_plan.only_broken }}"
    started_at: "{{ __gpu_fleet_plan.started_at }}"
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
