---
# The playbooks drain, cordon and uncordon run this. Its input is __gpu_fleet_state.
- name: Bring the nodes to the state {{ __gpu_fleet_state }}
  gpuops.fleet.gpu_node_drain:
    fleet_variables: true
    state: "{{ __gpu_fleet_state }}"
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
  ignore_unreachable: true

- name: Report
  ansible.builtin.import_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_subject:
      playbook: "{{ __gpu_fleet_state | regex_replace('ed$', '') }}"
      task: "{{ __gpu_fleet_step }}"
