---
# Ends a playbook. Its input is __gpu_fleet_summary, from one of the collection's filters.
- name: Summary
  ansible.builtin.debug:
    msg: "{{ __gpu_fleet_summary.lines }}"

- name: Publish it as the job's artifact
  ansible.builtin.set_stats:
    data:
      gpu_fleet_report: "{{ {inventory_hostname: __gpu_fleet_summary} }}"

- name: Fail if anything did
  ansible.builtin.fail:
    msg: "{{ __gpu_fleet_summary.failure }}"
  when: __gpu_fleet_summary.failure is truthy
