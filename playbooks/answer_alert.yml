---
# The rulebook repair_on_alert runs this, with an event from the filter node_alerts.
- name: Find the alert's cluster
  hosts: all
  connection: local
  gather_facts: false
  tasks:
    - name: Refuse a cluster that is no host of the inventory  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: The alert's label cluster is {{ ansible_eda.event.cluster }}, and the inventory has no host of that name.
      when: ansible_eda.event.cluster not in groups['all']
      run_once: true

    # As a pattern, the label could also mean a group, and so the nodes of that name in other clusters.
    - name: Choose the host of exactly that name
      ansible.builtin.group_by:
        key: gpuops_alerted
      when: inventory_hostname == ansible_eda.event.cluster
      changed_when: false

- name: Repair the alert's node
  ansible.builtin.import_playbook: driver_recovery.yml
  vars:
    gpu_fleet_hosts: gpuops_alerted
    gpu_fleet_nodes: "{{ [ansible_eda.event.node] }}"
    gpu_fleet_on_gpu_fault: repair
