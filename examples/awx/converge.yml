---
- name: Converge the GPU fleet
  ansible.builtin.import_playbook: gpuops.fleet.converge
