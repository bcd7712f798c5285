---
plugin: gpuops.fleet.gpu_nodes
keyed_groups:
  - {key: gpu_node.kernel, prefix: kernel}
