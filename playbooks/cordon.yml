---
- name: Cordon nodes at once
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Cordon and hold the nodes
      ansible.builtin.import_role:
        name: gpuops.fleet.node_maintenance
        tasks_from: state
      vars:
        __gpu_fleet_state: cordoned
