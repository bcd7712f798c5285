---
minor_changes:
  - The folder ``examples/cronjob`` runs ``converge`` as a CronJob in the cluster itself.
  - >-
    The new rulebook ``repair_on_alert`` for Event-Driven Ansible answers an alert of Alertmanager with a repair of that
    node. It comes with the event filter ``node_alerts`` and the playbook ``answer_alert``.
