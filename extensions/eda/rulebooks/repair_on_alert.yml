---
# ansible-rulebook --rulebook gpuops.fleet.repair_on_alert --inventory clusters.yml --vars alerts.yml
- name: Answer GPU alerts
  hosts: all
  sources:
    - name: alertmanager
      eda.builtin.webhook:
        host: "{{ alerts_host | default('127.0.0.1', true) }}"
        port: "{{ alerts_port | default(5000, true) }}"
        token: "{{ alerts_token }}"
      filters:
        - gpuops.fleet.node_alerts:  # lets through only firing alerts, and of those only two checked names
            alert_names:
              - GpuFleetGpuFault
  rules:
    - name: Repair the node
      condition: event.node is defined
      throttle:
        once_within: 10 minutes
        group_by_attributes:
          - event.cluster
          - event.node
      action:
        run_playbook:
          name: gpuops.fleet.answer_alert
