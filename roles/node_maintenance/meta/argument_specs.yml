---
argument_specs:
  main:
    short_description: Run your own tasks on a drained node, and return it once its GPUs work
    version_added: 1.0.0
    description:
      - Each host of the play is a node. Use C(serial) to say how many are out at once, within C(max_unavailable).
      - If a task fails, the node stays cordoned. Running the play again carries on under the same hold.
      - A MIG layout that a reboot wiped is restored before the node is verified.
      - Any other option of M(gpuops.fleet.gpu_node_drain) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_maintenance_tasks:
        description: A file of tasks, which run on the host. A relative path starts at the playbook.
        type: str
        required: true
      gpu_fleet_node:
        description: The host's name as a Node. By default, its name in the inventory.
        type: str
      gpu_fleet_reason:
        description: Why the node is held. By default, C(node maintenance).
        type: str
