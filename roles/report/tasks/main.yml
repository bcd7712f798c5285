---
- name: Report on the fleet as it is
  ansible.builtin.import_tasks: summary.yml
  vars:
    __gpu_fleet_subject: {playbook: diagnose}
