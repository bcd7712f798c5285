---
- name: Write a fleet file for the cluster as it is
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml, vars/own_file.yml]
  vars:
    __gpu_fleet_file: {variable: gpu_fleet_export_dest, default: fleet.yml}
  pre_tasks:
    - name: Tell the clusters apart
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1
  tasks:
    - name: Write the fleet file
      gpuops.fleet.gpu_fleet_export:
        fleet_variables: true
        export_dest: "{{ __gpu_fleet_own_file }}"
      register: __gpu_fleet_written

    - name: Say what comes next
      ansible.builtin.debug:
        msg: >-
          {{ 'Up to date:' if __gpu_fleet_written is not changed else 'Would write' if ansible_check_mode else 'Wrote' }}
          {{ __gpu_fleet_written.path }}.
          {{ 'Run this without --check to get it.' if ansible_check_mode and __gpu_fleet_written is changed else
          'Read it, then run: ansible-playbook gpuops.fleet.converge'
          ~ (ansible_inventory_sources | map('quote') | map('regex_replace', '^', ' -i ') | join
          ~ ' --limit ' ~ inventory_hostname | quote if groups['all'] else '')
          ~ ' -e ' ~ ('@' ~ __gpu_fleet_written.path) | quote ~ ' --check --diff' }}
