---
galaxy_info:
  standalone: false
  description: Run your own tasks on a drained node, and return it once its GPUs work
