---
galaxy_info:
  standalone: false
  description: Let the GPU stack tolerate the fleet's taints
