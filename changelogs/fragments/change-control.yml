---
major_changes:
  - A dry run reads as a change ticket, with the order of batches, the jobs that are waited for or evicted, the most GPUs
    out at once, and an estimate of the time. ``gpu_fleet_plan_out`` saves it, and a run with ``gpu_fleet_plan_in`` does
    nothing beyond it.
  - The playbooks ``status``, ``pause`` and ``resume`` show and stop rollouts.
minor_changes:
  - Any playbook can write Prometheus metrics (``gpu_fleet_report_metrics``), and fail on findings (``gpu_fleet_fail_on``).
    Alert rules are in ``examples/alerts.yml``.
  - After any role, ``gpu_fleet_result`` holds its report.
  - A converge is one task. A failure is explained once, in the summary and in ``gpu_fleet_result.failure``. The roles take
    ``module_defaults`` from ``group/gpuops.fleet.k8s``, and no longer from those of a single module.
  - gpu_fleet_info - returns ``goals`` and ``runs``, and with ``detailed`` what each closed node waits for.
bugfixes:
  - A new ``NoExecute`` taint no longer evicts every driver pod at once. It waits until a rollout has replaced the node's
    driver pod with one that tolerates it.
  - The playbook ``diagnose`` no longer says "Healthy" while a rollout is under way or interrupted.
  - Check mode no longer fails a node whose pods a disruption budget lets go one after the other.
