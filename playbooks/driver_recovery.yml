---
- name: Recover broken GPU drivers
  ansible.builtin.import_playbook: converge.yml
  vars:
    __gpu_fleet_steps: [driver_recovery]
