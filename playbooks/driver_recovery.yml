---
- name: Recover broken GPU drivers
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  roles:
    - gpuops.fleet.driver_recovery
