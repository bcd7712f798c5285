---
# Ends a converge. Its inputs are __gpu_fleet_plan, the last plan, and __gpu_fleet_results, those of the steps.
- name: End with the summary
  vars:
    __gpu_fleet_summary: "{{ __gpu_fleet_plan | gpuops.fleet._summarise_run(__gpu_fleet_results, ansible_check_mode) }}"
  block:
    - name: Summary
      ansible.builtin.debug:
        msg: "{{ __gpu_fleet_summary.lines }}"

    - name: Fail if anything did
      ansible.builtin.fail:
        msg: "{{ __gpu_fleet_summary.failure }}"
      when: __gpu_fleet_summary.failure is truthy
