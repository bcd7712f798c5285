---
- name: Start with no step done
  ansible.builtin.set_fact:
    __gpu_fleet_done: []
    __gpu_fleet_deleted: 0
    __gpu_fleet_results: []

- name: Plan and act
  ignore_unreachable: true
  block:
    - name: Begin with a plan
      ansible.builtin.import_tasks: plan_and_act.yml
  rescue:
    - name: Keep an unforeseen error for the report
      ansible.builtin.set_fact:
        __gpu_fleet_results: >-
          {{ __gpu_fleet_results + [{'aborted': true, 'failure': ansible_failed_result.msg | default('A task failed.')}] }}
