---
__gpu_fleet_maintained: ["{{ gpu_fleet_node | default(inventory_hostname) }}"]
__gpu_fleet_hold: "{{ gpu_fleet_reason | default('node maintenance') }}"
__gpu_fleet_tasks: "{{ [playbook_dir, gpu_fleet_maintenance_tasks | expanduser] | path_join }}"
