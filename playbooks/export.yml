---
- name: Write a fleet file for the cluster as it is
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1

    - name: Write the fleet file
      gpuops.fleet.gpu_fleet_export:
        fleet_variables: true
        export_dest: >-
          {{ gpu_fleet_export_dest | default('') | gpuops.fleet._own_file('fleet.yml', 'gpu_fleet_export_dest',
             inventory_hostname, ansible_play_hosts_all, hostvars) }}
      register: __gpu_fleet_step
      failed_when: false  # the report fails the play
      ignore_unreachable: true

    - name: Report
      ansible.builtin.import_role:
        name: gpuops.fleet.report
        tasks_from: summary
      vars:
        __gpu_fleet_subject:
          playbook: export
          task: "{{ __gpu_fleet_step }}"
