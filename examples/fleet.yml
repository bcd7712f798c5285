---
# ansible-playbook gpuops.fleet.converge -e @examples/fleet.yml [--check --diff]
gpu_fleet_operator_values:
  driver:
    version: "580.126.20"
    upgradePolicy: {autoUpgrade: false}  # we roll the driver, within our budget
  mig: {strategy: mixed}

gpu_fleet_allow_driver_restart: true  # without it, a change that restarts drivers stops and shows its impact

gpu_fleet_mig_configs:
  b200-mixed: {1g.23gb: 3, 4g.90gb: 1}  # every GPU alike

gpu_fleet_pools:
  - name: training  # busy nodes are left for a later run
    selector: k8s.scaleway.com/pool-name in (gpu, gpu-training)
    taints: ["nvidia.com/gpu=true:NoSchedule"]

  - name: serving
    selector: {k8s.scaleway.com/pool-name: gpu-serving}
    taints: ["nvidia.com/gpu=true:NoSchedule"]
    drain: {busy: evict}  # disruption budgets still hold

  - name: notebooks
    selector: {k8s.scaleway.com/pool-name: gpu-notebooks}
    mig_config: all-1g.10gb  # one of NVIDIA's stock configs

  - name: inference
    selector: {k8s.scaleway.com/pool-name: gpu-inference}
    taints: [{key: nvidia.com/gpu.product, value_from_label: nvidia.com/gpu.product, effect: NoSchedule}]
    mig_config: b200-mixed
    drain: {busy: evict}
    max_parallel: 2
