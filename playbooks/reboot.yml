---
- name: Roll a reboot over chosen nodes
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1

    - name: Drain, reboot and verify each node
      gpuops.fleet.gpu_node_reboot:
        fleet_variables: true
      register: __gpu_fleet_step
      failed_when: false  # the report fails the play
      ignore_unreachable: true

    - name: Report
      ansible.builtin.import_role:
        name: gpuops.fleet.report
        tasks_from: summary
      vars:
        __gpu_fleet_subject:
          playbook: reboot
          task: "{{ __gpu_fleet_step }}"
