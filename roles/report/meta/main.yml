---
galaxy_info:
  standalone: false
  description: Show the state of a GPU fleet
