---
- name: Keep a ServiceAccount for one tier of work
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  pre_tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1
  roles:
    - gpuops.fleet.access
