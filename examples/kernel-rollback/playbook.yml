---
# ansible-playbook -i cluster.gpu_nodes.yml playbook.yml -e good_kernel=6.8.0-85-generic
- name: Boot an earlier kernel where the driver cannot be built
  hosts: health_kernel_headers_missing
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  roles:
    - role: gpuops.fleet.node_maintenance
      vars:
        gpu_fleet_maintenance_tasks: tasks/boot-kernel.yml
        gpu_fleet_reason: kernel rollback
