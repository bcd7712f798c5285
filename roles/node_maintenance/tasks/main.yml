---
- name: Start the maintenance window, which all batches share
  ansible.builtin.set_fact:
    __gpu_fleet_began: "{{ hostvars.localhost.__gpu_fleet_began | default(now().timestamp()) }}"
  delegate_to: localhost
  delegate_facts: true

- name: Forget the results of an earlier play
  ansible.builtin.set_fact:
    __gpu_fleet_maintenance:
      play: "{{ ansible_play_name }}"
      batch: "{{ ansible_play_batch }}"  # from which Ansible removes a host that fails
      node: "{{ __gpu_fleet_maintained | first }}"
    __gpu_fleet_checked: {}
    __gpu_fleet_taken: {}
    __gpu_fleet_returned: {}

- name: Drain, maintain and return the node
  block:
    - name: Check the request before anything is drained
      ansible.builtin.assert:
        that:
          - __gpu_fleet_tasks is file
          - gpu_fleet_nodes is not defined
        fail_msg: >-
          {{ 'This role works on the hosts of its play; use --limit in place of gpu_fleet_nodes.'
             if gpu_fleet_nodes is defined else 'gpu_fleet_maintenance_tasks: there is no file ' ~ __gpu_fleet_tasks }}
        quiet: true
      register: __gpu_fleet_checked

    - name: Drain the node
      gpuops.fleet.gpu_node_drain:
        fleet_variables: true
        nodes: "{{ __gpu_fleet_maintained }}"
        reason: "{{ __gpu_fleet_hold }}"
        at_once: "{{ ansible_play_batch | length }}"
        started_at: "{{ hostvars.localhost.__gpu_fleet_began }}"
      register: __gpu_fleet_taken
      failed_when: __gpu_fleet_taken is failed and __gpu_fleet_taken.left_out | default([]) is falsy
      delegate_to: localhost
      become: false

    - name: Go on unless the node is left out for being busy
      ansible.builtin.import_tasks: maintain.yml
      when: __gpu_fleet_taken.left_out | default([]) is falsy

  always:
    - name: Summary, after the last batch or a failure
      gpuops.fleet._report:
        maintenance: "{{ __gpu_fleet_hold }}"
      register: gpu_fleet_result
