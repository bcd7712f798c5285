---
- name: Converge only tolerations and taints
  ansible.builtin.import_role:
    name: gpuops.fleet.converge
    tasks_from: run
  vars:
    __gpu_fleet_steps: [tolerations, taints]
