---
- name: Drain nodes and hold them
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1

    - name: Drain and hold the nodes
      ansible.builtin.import_role:
        name: gpuops.fleet.node_maintenance
        tasks_from: state
      vars:
        __gpu_fleet_state: drained
