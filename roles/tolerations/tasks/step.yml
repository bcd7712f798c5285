---
- name: Add tolerations to stand-alone DaemonSets
  gpuops.fleet.gpu_daemonset_tolerations:
    fleet_variables: true
  register: __gpu_fleet_step
  failed_when: false  # the report fails the play
