---
galaxy_info:
  standalone: false
  description: Install or upgrade the GPU Operator
