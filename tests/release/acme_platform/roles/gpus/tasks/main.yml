---
- name: Reserve the GPUs for a team
  ansible.builtin.include_role:
    name: gpuops.fleet.taints
  vars:
    gpu_fleet_taints: ["nvidia.com/gpu={{ acme_team }}:NoSchedule"]

- name: Read the fleet
  gpuops.fleet.gpu_fleet_info:
  register: acme_fleet

- name: List the products
  ansible.builtin.copy:
    content: "{{ acme_fleet.gpu_nodes[0].name }} {{ acme_fleet.gpu_nodes[0].product }}"
    dest: "{{ acme_list }}"
    mode: "0644"
