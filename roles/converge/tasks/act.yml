---
- name: Run the step {{ __gpu_fleet_plan.next_step }}
  ansible.builtin.include_role:
    name: gpuops.fleet.{{ __gpu_fleet_plan.next_step }}
    tasks_from: step

- name: Note its result
  ansible.builtin.set_fact:
    __gpu_fleet_done: "{{ __gpu_fleet_done + __gpu_fleet_plan.next_steps | select('in', __gpu_fleet_plan.steps) | list }}"
    __gpu_fleet_deleted: "{{ __gpu_fleet_step.force_deleted | default(__gpu_fleet_deleted) }}"
    __gpu_fleet_results: "{{ __gpu_fleet_results + [__gpu_fleet_step] }}"

- name: Go on with a new plan
  ansible.builtin.include_tasks: plan_and_act.yml
  when: not __gpu_fleet_step.aborted | default(false)
