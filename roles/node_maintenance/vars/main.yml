---
__gpu_fleet_maintained: ["{{ gpu_fleet_node | default(inventory_hostname) }}"]
__gpu_fleet_hold: "{{ gpu_fleet_reason | default('node maintenance') }}"
