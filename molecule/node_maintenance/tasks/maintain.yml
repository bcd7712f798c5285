---
- name: Label the node with what the maintenance finds
  vars:
    node: "{{ lookup('kubernetes.core.k8s', kind='Node', resource_name=inventory_hostname) }}"
    pods: "{{ query('kubernetes.core.k8s', kind='Pod', namespace='default', field_selector='spec.nodeName=' ~ inventory_hostname) }}"
  kubernetes.core.k8s:
    state: patched
    kind: Node
    name: "{{ inventory_hostname }}"
    definition:
      metadata:
        labels:
          maintained: "{{ 'cordoned' if node.spec.unschedulable | default(false) else 'open' }}-with-{{ pods | length }}-pods"
  delegate_to: localhost
