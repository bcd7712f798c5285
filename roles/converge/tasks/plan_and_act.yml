---
- name: Plan
  gpuops.fleet.gpu_fleet_plan:
    fleet_variables: true
    steps: "{{ __gpu_fleet_steps | default(omit) }}"
    already_deleted: "{{ __gpu_fleet_deleted }}"
    done: "{{ __gpu_fleet_done }}"
    started_at: "{{ __gpu_fleet_plan.started_at if __gpu_fleet_done else omit }}"
  register: __gpu_fleet_plan
  failed_when: false  # the report fails the play

- name: Act on the plan
  ansible.builtin.include_tasks: act.yml
  when: not ansible_check_mode and __gpu_fleet_plan.next_step | default(none) is not none
