---
- name: Diagnose the fleet
  gpuops.fleet.gpu_fleet_info:
    fleet_variables: true
  register: __gpu_fleet_info

- name: Show the fleet
  ansible.builtin.debug:
    msg: "{{ __gpu_fleet_info | gpuops.fleet._summarise_fleet }}"
