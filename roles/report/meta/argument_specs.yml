---
argument_specs:
  main:
    short_description: Show the state of a GPU fleet
    version_added: 1.0.0
    description:
      - Prints each node's health, and the findings with their remedies. It changes nothing.
      - Any other option of M(gpuops.fleet.gpu_fleet_plan) is set by the variable C(gpu_fleet_) plus its name.
      - Give such a variable under C(vars), not as a bare parameter of the role.
    options:
      gpu_fleet_selector:
        description: Cover only the nodes that match this label selector.
        type: raw
      gpu_fleet_report_json:
        description: A file on the controller to write the report to as JSON. It covers every cluster of the playbook.
        type: str
      gpu_fleet_report_html:
        description: A file on the controller to write it to as one HTML page.
        type: str
