---
requires_ansible: ">=2.16.0"

action_groups:
  k8s:
    - metadata:
        extend_group:
          - kubernetes.core.k8s
    - _converge
    - _report
    - gpu_daemonset_tolerations
    - gpu_driver_rollout
    - gpu_fleet_access
    - gpu_fleet_export
    - gpu_fleet_info
    - gpu_fleet_pause
    - gpu_fleet_plan
    - gpu_node_drain
    - gpu_node_reboot
    - gpu_node_rollout
    - gpu_node_taint
    - gpu_operator_values
    - gpu_support_bundle
    - mig_config_apply
    - stuck_pod_breaker

plugin_routing:
  modules:
    gpu_daemonset_tolerations:
      action_plugin: gpuops.fleet._shared
    gpu_driver_rollout:
      action_plugin: gpuops.fleet._shared
    gpu_fleet_access:
      action_plugin: gpuops.fleet._shared
    gpu_fleet_export:
      action_plugin: gpuops.fleet._shared
    gpu_fleet_info:
      action_plugin: gpuops.fleet._shared
    gpu_fleet_pause:
      action_plugin: gpuops.fleet._shared
    gpu_fleet_plan:
      action_plugin: gpuops.fleet._shared
    gpu_node_drain:
      action_plugin: gpuops.fleet._shared
    gpu_node_reboot:
      action_plugin: gpuops.fleet._shared
    gpu_node_rollout:
      action_plugin: gpuops.fleet._shared
    gpu_node_taint:
      action_plugin: gpuops.fleet._shared
    gpu_operator_values:
      action_plugin: gpuops.fleet._shared
    gpu_support_bundle:
      action_plugin: gpuops.fleet._shared
    mig_config_apply:
      action_plugin: gpuops.fleet._shared
    stuck_pod_breaker:
      action_plugin: gpuops.fleet._shared
