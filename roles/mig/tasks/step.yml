---
- name: Apply the MIG configs
  gpuops.fleet.mig_config_apply:
    fleet_variables: true
    already_deleted: "{{ __gpu_fleet_deleted }}"
    started_at: "{{ __gpu_fleet_plan.started_at }}"
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
