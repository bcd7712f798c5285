---
# Every role runs this. Its input is __gpu_fleet_steps, the steps to consider; by default, all.
- name: Start with no step done
  ansible.builtin.set_fact:
    __gpu_fleet_done: []
    __gpu_fleet_results: []

- name: Plan and act
  ansible.builtin.import_tasks: plan_and_act.yml

- name: Report
  ansible.builtin.import_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_summary: "{{ __gpu_fleet_plan | gpuops.fleet._summarise_run(__gpu_fleet_results, ansible_check_mode) }}"
