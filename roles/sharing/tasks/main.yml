---
- name: Converge only the step sharing
  ansible.builtin.import_role:
    name: gpuops.fleet.converge
    tasks_from: run
  vars:
    __gpu_fleet_steps: [sharing]
