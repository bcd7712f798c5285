---
- name: Report
  ansible.builtin.import_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_subject:
      playbook: "{{ __gpu_fleet_steps | default(['converge']) | last }}"
      task: "{{ __gpu_fleet_step }}"
