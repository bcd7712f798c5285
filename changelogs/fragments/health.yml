---
minor_changes:
  - >-
    gpu_fleet_info - each node has a ``hardware`` verdict, from its resources, like nodes, node conditions, the device
    plugin's log and dcgm-exporter's metrics. ``deep_health`` reads the metrics of all nodes.
  - >-
    The new option ``on_gpu_fault`` quarantines a node with a faulty GPU, or also resets or reboots it and returns it. It
    comes with ``max_quarantined``, ``reboot_method`` and ``reboot_image``.
  - The new option ``acceptance_test`` runs a pod on all of a node's GPUs before the node returns to service.
  - The new playbook ``reboot`` rolls a reboot over chosen nodes, without SSH.
  - >-
    gpu_fleet_access - the new tier ``reboot`` allows privileged pods. Run the playbook ``access`` again to read metrics and
    to run acceptance tests with an existing account.
  - Rollouts keep off nodes that a remediator of medik8s or NVSentinel's quarantine has.
bugfixes:
  - >-
    A node with a withdrawn GPU or a node condition that reports a fault no longer passes as healthy, converged or
    verified. ``gpu-unhealthy`` is an error in a diagnosis unless its XID is an application's.
