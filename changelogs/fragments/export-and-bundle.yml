---
minor_changes:
  - >-
    The new playbook ``export`` and module ``gpu_fleet_export`` write a commented fleet file for the cluster as it is,
    without secrets. A converge of a healthy fleet on that file writes nothing.
  - >-
    The new playbook ``support_bundle`` and module ``gpu_support_bundle`` write one archive of a bounded size for a
    vendor's ticket, with findings, objects, Events and logs, and without secrets.
