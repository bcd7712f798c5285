---
galaxy_info:
  standalone: false
  description: Keep a ServiceAccount with the least rights for one tier of work
