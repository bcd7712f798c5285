---
# Every role runs this. Its input is __gpu_fleet_steps, the steps to consider; by default, all.
- name: Do the work
  ansible.builtin.import_tasks: work.yml

- name: Report on it
  ansible.builtin.import_tasks: conclude.yml
