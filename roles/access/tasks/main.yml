---
- name: Keep the account and its roles
  gpuops.fleet.gpu_fleet_access:
    fleet_variables: true
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
  ignore_unreachable: true

- name: Report
  ansible.builtin.import_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_subject:
      playbook: access
      task: "{{ __gpu_fleet_step }}"
