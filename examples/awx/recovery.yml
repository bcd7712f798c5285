---
- name: Recover broken GPU drivers
  ansible.builtin.import_playbook: gpuops.fleet.driver_recovery
