---
- name: Read the values, to hide their secrets
  ansible.builtin.slurp:
    src: "{{ __gpu_fleet_step.helm.values_file }}"
  register: __gpu_fleet_values
  no_log: true

- name: Keep Helm's error for the report
  ansible.builtin.set_fact:
    __gpu_fleet_step: >-
      {{ (__gpu_fleet_rollback if __gpu_fleet_helm is skipped else __gpu_fleet_helm)
         | gpuops.fleet._helm_failure(__gpu_fleet_values.content) }}
