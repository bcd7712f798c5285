---
- name: Converge every step
  ansible.builtin.import_tasks: run.yml
