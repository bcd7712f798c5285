---
minor_changes:
  - >-
    Diagnosis - every "wait" has a deadline, after which it is an error that quotes what is awaited (``driver-stalled``,
    ``labels-overdue``, ``mig-overdue``).
  - >-
    Diagnosis - the cause is also sought in waiting and termination messages, Events, unscheduled pods, sidecars, the
    validator's pods, NFD's master, the operator's own pod and stand-alone plugins.
  - >-
    Diagnosis - many more log lines have a remedy of their own, so some nodes that were ``operand-not-ready`` or
    ``driver-failed`` now get a more exact finding. For unknown lines, the log's own advice is passed on.
  - gpu_fleet_info - reports GPU pods that a kubelet has rejected, and broken pods such as dcgm-exporter on working nodes.
bugfixes:
  - A driver build with no network is ``package-mirror-unreachable``, and no longer ``kernel-headers-missing``.
  - A node is no longer drained to restart its toolkit when the validation fails for a reason that a restart cannot cure.
  - A sidecar that its probe kills during a long build is no longer taken for the driver, and a cure never lowers the probe.
security_fixes:
  - Passwords in URLs and tokens are hidden where a diagnosis quotes a pod's log or Events.
