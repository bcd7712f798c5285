---
- name: Verify the maintenance with another collection's eyes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the nodes that were cordoned and empty during their maintenance
      kubernetes.core.k8s_info:
        kind: Node
        label_selectors: [maintained=cordoned-with-0-pods]
      register: found

    - name: Check that those are the serving nodes, and that they are back in service
      ansible.builtin.assert:
        that:
          - found.resources | map(attribute='metadata.name') | list == ['l4-1', 'l4-2']
          - found.resources | selectattr('spec.unschedulable', 'defined') | list == []
