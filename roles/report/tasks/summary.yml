---
# Ends a playbook. Its input is __gpu_fleet_subject: the `playbook` by name, and the result of its `task`, if it has one.
- name: Summary
  gpuops.fleet._report:
    of: "{{ __gpu_fleet_subject }}"
  register: gpu_fleet_result

- name: Fail if anything did
  ansible.builtin.fail:
    msg: The summary above says what failed, and so does gpu_fleet_result.failure.
  when: gpu_fleet_result.failure is truthy
