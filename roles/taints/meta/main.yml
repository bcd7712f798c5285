---
galaxy_info:
  standalone: false
  description: Converge the taints of GPU nodes
