---
- name: Converge, and leave any failure to the report
  block:
    - name: Converge
      gpuops.fleet._converge:
        fleet_variables: true
        steps: "{{ __gpu_fleet_steps | default(omit) }}"
      register: __gpu_fleet_step
      failed_when: false
      ignore_unreachable: true
  rescue:
    - name: Keep an unforeseen error for the report
      ansible.builtin.set_fact:
        __gpu_fleet_step:
          failure: "{{ ansible_failed_result.msg | default('A task failed.') }}"
