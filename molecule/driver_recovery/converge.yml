---
- name: Recover the fleet
  ansible.builtin.import_playbook: gpuops.fleet.driver_recovery
