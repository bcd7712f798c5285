---
minor_changes:
  - >-
    ``drain.busy=reserve`` closes busy nodes and changes each when its jobs have ended, across runs. It comes with
    ``max_reserved``, ``drain.evict_after`` and ``drain.evict_services``.
  - The new option ``batch_by`` takes the nodes of a job or of a rack out together. A rack never serves with two driver versions.
  - The new options ``waves`` and ``soak`` spread a change in stages, across runs.
  - Reasons name jobs, with their size, age and deadline. A dry run warns of a job that would be evicted more than once.
  - A drained, idle ``slurmd`` pod of Slinky no longer makes its node busy.
  - While a rollout evicts, a ``PreferNoSchedule`` taint steers replacement pods away from the nodes that are still to be done.
  - gpu_fleet_access - every tier may list Jobs and their like, for their deadlines. Run the playbook ``access`` again to use them.
bugfixes:
  - With ``drain.busy=wait``, a node with a pod that never ends is skipped at once, instead of being cordoned until the timeout.
  - node_maintenance - with ``drain.busy=skip``, a busy node is left out and the play goes on.
