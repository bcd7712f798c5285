---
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
  register: __gpu_fleet_returned
  delegate_to: localhost
  become: false
