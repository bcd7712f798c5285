---
- name: Report
  ansible.builtin.import_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_subject:
      plan: "{{ __gpu_fleet_plan | default({}) }}"
      steps: "{{ __gpu_fleet_results }}"
