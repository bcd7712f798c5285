---
galaxy_info:
  standalone: false
  description: Converge MIG layouts
