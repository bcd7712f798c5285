---
- name: Verify the recovery with another collection's eyes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the nodes
      kubernetes.core.k8s_info:
        kind: Node
      register: found

    - name: Check that h100-1 has its GPUs back, and that someone else's cordon is the only one
      vars:
        nodes: "{{ dict(found.resources | map(attribute='metadata.name') | zip(found.resources)) }}"
      ansible.builtin.assert:
        that:
          - nodes['h100-1'].status.allocatable['nvidia.com/gpu'] == '8'
          - found.resources | selectattr('spec.unschedulable', 'defined') | map(attribute='metadata.name') | list
            == ['a100-1']
