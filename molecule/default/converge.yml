---
- name: Converge the example fleet
  ansible.builtin.import_playbook: gpuops.fleet.converge
