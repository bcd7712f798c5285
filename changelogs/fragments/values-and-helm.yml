---
minor_changes:
  - >-
    The new option ``allow_fleet_outage`` allows values that take GPUs from all nodes at once. A dry run names the jobs
    that would die.
  - >-
    gpu_operator_values - the new option ``apply`` runs Helm, and the new results ``disruption`` and
    ``removed_operands`` classify the change. The roles no longer use ``kubernetes.core.helm``.
  - >-
    gpu_fleet_access - every tier may read NVIDIADrivers and GPUClusters. Run the playbook ``access`` again if you use
    either.
security_fixes:
  - A run that is stopped during Helm leaves no kubeconfig and no values on disk, and a vaulted kubeconfig stays in memory.
bugfixes:
  - >-
    Values such as ``driver.enabled``, ``driver.usePrecompiled`` and NFD's label settings took every driver at once
    under ``allow_driver_restart``, or with no consent at all. They are refused without ``allow_fleet_outage``, as are
    switching off the device plugin or the toolkit, and keys of the driver or NFD that the collection does not know.
  - >-
    With ``autoUpgrade`` on, a driver change is refused if it would reach a node outside the run's selection or in a
    pool with ``allow_driver_restart`` off.
  - The operator is found by its GPUCluster too, so the consents and pauses hold there.
  - >-
    A run says "Converged" only if the driver's settings have reached each driver DaemonSet, and no finding reports a
    faulty node, drift or a change to commit. An NVIDIADriver's own error is reported.
  - Another person's Helm upgrade is no longer undone, and a revision that a killed run left pending is finished by the next.
  - Releases of Rancher Fleet and of a k3s HelmChart are left to those tools, and releases in ConfigMaps are found.
  - A value that changes no manifest is stored although the helm-diff plugin is installed.
  - Where taints would leave no node for the operator's pod or its upgrade Job, their tolerations are added too.
  - Under OLM, a version without its repository and image is refused, with the values that complete it.
  - A warning says that charts before v25.10.1 create an NVIDIADriver although ``driver.enabled`` is false.
  - >-
    ``impact.operands`` matches what the operator restarts. Relabelings, the label ``app.kubernetes.io/part-of`` and
    start-up taints are no longer reported as drift, lag or an untolerated taint.
  - A relative path in ``KUBECONFIG`` starts at the working directory, as for kubectl.
