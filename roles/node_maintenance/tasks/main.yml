---
- name: Check the request before anything is drained
  ansible.builtin.assert:
    that:
      - __gpu_fleet_tasks is file
      - gpu_fleet_nodes is not defined
    fail_msg: >-
      {{ 'This role works on the hosts of its play; use --limit in place of gpu_fleet_nodes.'
         if gpu_fleet_nodes is defined else 'gpu_fleet_maintenance_tasks: there is no file ' ~ __gpu_fleet_tasks }}
    quiet: true

- name: Open one maintenance window for every batch
  ansible.builtin.set_fact:
    __gpu_fleet_began: "{{ hostvars.localhost.__gpu_fleet_began | default(now().timestamp()) }}"
  delegate_to: localhost
  delegate_facts: true

- name: Drain the node
  gpuops.fleet.gpu_node_drain:
    fleet_variables: true
    nodes: "{{ __gpu_fleet_maintained }}"
    reason: "{{ __gpu_fleet_hold }}"
    at_once: "{{ ansible_play_batch | length }}"
    started_at: "{{ hostvars.localhost.__gpu_fleet_began }}"
  delegate_to: localhost
  become: false

- name: Maintain the node
  block:
    - name: Run the maintenance tasks
      ansible.builtin.include_tasks: "{{ __gpu_fleet_tasks }}"

    - name: Run their handlers, which may hold the reboot
      ansible.builtin.meta: flush_handlers

  rescue:
    # After a reboot NVIDIA's driver manager lifts any cordon.
    - name: Make sure that the node is still cordoned
      gpuops.fleet.gpu_node_drain:
        fleet_variables: true
        nodes: "{{ __gpu_fleet_maintained }}"
        reason: "{{ __gpu_fleet_hold }}"
        state: cordoned
      delegate_to: localhost
      become: false

    - name: Fail with the node held
      ansible.builtin.fail:
        msg: >-
          A maintenance task failed, so {{ __gpu_fleet_maintained | first }} stays cordoned.
          Run the play again, or return the node with the playbook gpuops.fleet.uncordon.

- name: Restore the MIG layout, verify the GPUs and uncordon
  gpuops.fleet.gpu_node_drain:
    fleet_variables: true
    nodes: "{{ __gpu_fleet_maintained }}"
    reason: "{{ __gpu_fleet_hold }}"
    state: uncordoned
    restore_mig: "{{ gpu_fleet_restore_mig | default(true) }}"
    keep_other_holds: true
  delegate_to: localhost
  become: false
