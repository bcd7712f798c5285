---
galaxy_info:
  standalone: false
  description: Take a GPU fleet to its declared state
