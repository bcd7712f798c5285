---
- name: Collect the evidence for a vendor's ticket
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml, vars/own_file.yml]
  vars:
    __gpu_fleet_file: {variable: gpu_fleet_support_bundle_dest, default: gpu-support-bundle.tar.gz}
  pre_tasks:
    - name: Tell the clusters apart
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1
  tasks:
    - name: Write the archive
      gpuops.fleet.gpu_support_bundle:
        fleet_variables: true
        support_bundle_dest: "{{ __gpu_fleet_own_file }}"
      register: __gpu_fleet_written

    - name: Say what comes next
      ansible.builtin.debug:
        msg: >-
          {{ 'Would write' if ansible_check_mode else 'Wrote' }} {{ __gpu_fleet_written.path }}
          {{ 'for ' ~ __gpu_fleet_written.bundled_nodes[:5] | join(', ') if __gpu_fleet_written.bundled_nodes else
          'with no node; name some in gpu_fleet_nodes' }}{{ ' and others' if __gpu_fleet_written.bundled_nodes[5:] else '' }}.
          {{ 'Run this without --check to get it.' if ansible_check_mode else
          'Before you send it, see what it holds and lacks: tar -xzOf '
          ~ __gpu_fleet_written.path | quote ~ ' gpu-support-bundle/README.txt' }}
