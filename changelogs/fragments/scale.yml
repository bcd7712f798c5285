---
minor_changes:
  - A dry run reads users' pods in one list, where it made a request for each node. A claim no longer lists every node.
  - A run that stays for reserved nodes starts each as soon as its last pod has ended.
  - The manual has a runbook for each common task, and a glossary.
  - The logs of broken nodes are read side by side, and a taint with ``NoExecute`` no longer lists pods node by node.
