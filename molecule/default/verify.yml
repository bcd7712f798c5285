---
- name: Verify the fleet with another collection's eyes
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the nodes
      kubernetes.core.k8s_info:
        kind: Node
      register: found

    - name: Check the driver, the cordons, a taint and a MIG layout
      vars:
        nodes: "{{ dict(found.resources | map(attribute='metadata.name') | zip(found.resources)) }}"
        labels: "{{ found.resources | map(attribute='metadata.labels') }}"
      ansible.builtin.assert:
        that:
          - labels | map('dict2items') | flatten | selectattr('key', '==', 'nvidia.com/cuda.driver-version.full')
            | map(attribute='value') | list == ['580.126.20'] * 7
          - found.resources | selectattr('spec.unschedulable', 'defined') | map(attribute='metadata.name') | list
            == ['a100-1']
          - nodes['b200-1'].spec.taints | map(attribute='value') | list == ['NVIDIA-B200']
          - nodes['b200-1'].status.allocatable['nvidia.com/mig-1g.23gb'] == '6'
