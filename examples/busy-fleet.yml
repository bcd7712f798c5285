---
# A new driver for a fleet that is never idle, with no job evicted. Run it on a schedule, such as every five minutes:
# ansible-playbook gpuops.fleet.converge -e @examples/busy-fleet.yml [--check]
gpu_fleet_operator_values:
  driver:
    version: "580.126.20"
    upgradePolicy: {autoUpgrade: false}

gpu_fleet_allow_driver_restart: true
gpu_fleet_max_unavailable: 2  # room for the largest job

gpu_fleet_pools:
  - name: training
    selector: {k8s.scaleway.com/pool-name: gpu-training}
    drain: {busy: reserve}  # close a busy node to new pods, and work on it when its jobs have ended
    max_reserved: 100%  # a reserved node costs nothing while its jobs use all its GPUs
