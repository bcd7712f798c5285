---
- name: Ask each cluster for its id
  gpuops.fleet.gpu_fleet_info:
    fleet_variables: true
    nodes: []
    warn: false
  register: __gpu_fleet_identity
  failed_when: false  # a cluster that cannot be reached is reported with the others
  ignore_unreachable: true

- name: Refuse hosts that share a cluster
  ansible.builtin.include_role:
    name: gpuops.fleet.report
    tasks_from: summary
  vars:
    __gpu_fleet_subject:
      playbook: identify
      task: "{{ ansible_play_hosts_all | gpuops.fleet._shared_cluster(inventory_hostname, hostvars) }}"
  when: __gpu_fleet_subject.task is truthy
