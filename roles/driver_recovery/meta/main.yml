---
galaxy_info:
  standalone: false
  description: Mend broken GPU drivers
