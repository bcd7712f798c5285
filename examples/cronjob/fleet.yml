---
# Your fleet file goes here. docs/access.md says which account each option needs.
gpu_fleet_taints: ["nvidia.com/gpu=true:NoSchedule"]
