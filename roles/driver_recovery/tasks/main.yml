---
- name: Converge only the step driver_recovery
  ansible.builtin.import_role:
    name: gpuops.fleet.converge
    tasks_from: run
  vars:
    __gpu_fleet_steps: [driver_recovery]
