---
minor_changes:
  - Some tasks of the playbooks and of node_maintenance have plainer names. Check any filter that matches a task's name.
bugfixes:
  - stuck_pod_breaker - paused labels that someone else changed meanwhile are no longer reported as restored.
  - The MIG config that carries the stock definitions over no longer grows with the number of nodes.
  - The finding ``mig-not-applicable`` names the node if the node has no product label.
  - The taints of medik8s' remediators count as temporary, so ``adopt_taints`` does not make the GPU stack tolerate them.
  - gpu_operator_values - a name in ``nodes`` that the cluster does not have is refused before Helm runs.
  - gpu_operator_values - after values that restart an operand, such as ``mig.strategy``, the next step no longer starts before the restarts have begun.
