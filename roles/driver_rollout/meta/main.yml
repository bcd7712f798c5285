---
galaxy_info:
  standalone: false
  description: Roll out the GPU driver
