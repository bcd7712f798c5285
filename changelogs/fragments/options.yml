---
minor_changes:
  - "``gpu_driver_rollout``, ``mig_config_apply`` and ``gpu_node_drain`` take ``stuck_for`` and ``max_deletions``, as
    ``stuck_pod_breaker`` does. The option ``already_deleted`` and the result ``force_deleted`` carry the count from task
    to task."
  - Each role's argument spec lists every variable that the role reads, under the entry point ``variables``.
bugfixes:
  - A node that has lost the GPU labels on which a pool selects now gets the strictest settings of the fleet and of each
    pool that may match. It had lost their ``max_unavailable``, window and ``drain.extra_selector``. Where the values
    have no order, the node is skipped.
  - SIGTERM and SIGHUP to ``ansible-playbook`` act as Ctrl-C does. A node on which nothing has been applied is uncordoned,
    where SIGTERM had left it cordoned until the next run.
