---
- name: Show what is under way
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1

    - name: Report
      ansible.builtin.import_role:
        name: gpuops.fleet.report
        tasks_from: summary
      vars:
        __gpu_fleet_subject:
          playbook: status
