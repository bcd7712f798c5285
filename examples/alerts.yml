---
# Prometheus rules for the metrics of gpu_fleet_report_metrics. The durations suit a converge that runs at least daily.
groups:
  - name: gpu-fleet
    rules:
      - alert: GpuFleetNoRecentSuccess
        expr: >-
          time() - max by (cluster) (gpu_fleet_last_success_timestamp_seconds{playbook="converge", check_mode="false"})
          > 26 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No converge of {{ $labels.cluster }} has succeeded for over a day.
          description: Read the summary of the last run. Reserved nodes stay idle while no run comes.

      - alert: GpuFleetMetricsAbsent
        expr: absent(gpu_fleet_last_run_timestamp_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No run of gpuops.fleet reports metrics, so its other alerts cannot fire.
          description: Check that gpu_fleet_report_metrics is set, and that its file is collected.

      - alert: GpuFleetRolloutStopped
        expr: max by (cluster) (gpu_fleet_rollouts_stopped) > 0
        labels: {severity: critical}
        annotations:
          summary: A rollout in {{ $labels.cluster }} has stopped after failures.
          description: "Run: ansible-playbook gpuops.fleet.status"

      - alert: GpuFleetLongReservation
        expr: time() - min by (cluster, node) (gpu_fleet_node_reserved_timestamp_seconds) > 8 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} has been reserved for over eight days."
          description: "To see what it waits for, run: ansible-playbook gpuops.fleet.status"

      - alert: GpuFleetGpuFault
        expr: max by (cluster, node) (gpu_fleet_gpu_fault) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.cluster }} has a faulty GPU."
          description: "For the evidence, run: ansible-playbook gpuops.fleet.diagnose"
