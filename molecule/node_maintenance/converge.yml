---
- name: Make hosts of the serving nodes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Add each
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: serving
      loop: [l4-1, l4-2]

- name: Maintain them, one after the other
  hosts: serving
  connection: local
  gather_facts: false
  serial: 1
  roles:
    - role: gpuops.fleet.node_maintenance
      vars:
        gpu_fleet_maintenance_tasks: tasks/maintain.yml
        gpu_fleet_max_unavailable: 3  # the demo begins with two nodes out
