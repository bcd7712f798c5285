---
- name: Make sure that there is something to recover
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check that h100-1 offers no GPU
      ansible.builtin.assert:
        that: node.status.allocatable['nvidia.com/gpu'] == '0'
      vars:
        node: "{{ lookup('kubernetes.core.k8s', kind='Node', resource_name='h100-1') }}"
