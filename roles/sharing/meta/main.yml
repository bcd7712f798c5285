---
galaxy_info:
  standalone: false
  description: Converge time-slicing and MPS
