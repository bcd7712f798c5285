---
minor_changes:
  - gpu_node_taint - after writing the admission policy, a run proves by a dry run of creating a Node that the policy
    acts, and otherwise warns with ``admission-unproven``. The first run after this upgrade rewrites the policy.
  - gpu_fleet_access - ``taint_at_admission`` also grants ``create`` on nodes, for that dry run. Run the role ``access``
    again to give it to an existing account.
  - gpu_fleet_info - stored state that cannot be read is the finding ``state-unreadable``, and the diagnosis goes on.
  - drains - an ``emptyDir`` volume with ``medium`` set to ``Memory`` that is mounted only at ``/dev/shm`` no longer
    needs ``drain.delete_emptydir_data``. Every other ``emptyDir`` still does.
  - More NVIDIA instance types of Azure, and those of Oracle and DigitalOcean, are recognised as GPU machines. They get
    the default taints, at admission too.
bugfixes:
  - An annotation, a ConfigMap or a Lease of ours that was edited by hand gives a message with the object, the field and
    a command to mend it, instead of a traceback.
  - Control characters in text from the cluster, such as a pause's reason, no longer reach the terminal through
    warnings, errors, diffs or progress lines.
  - gpu_node_taint - a node whose annotation ``gpuops.fleet/taints`` cannot be read is blocked, and holds up no other.
  - gpu_node_taint - a condition or a selector that was added to the admission policy or its binding by hand is removed.
  - gpu_node_drain - ``state=cordoned`` no longer reports a hold that it could not record.
  - gpu_fleet_info - a ``driver.upgradePolicy.maxUnavailable`` that is unreadable or zero is reported as
    ``upgrade-blocked``.
  - mig_config_apply - a node whose annotation ``gpuops.fleet/mig`` cannot be read is skipped, with a message.
  - mig_config_apply - a line that client-go logs in the MIG manager's pod no longer makes the manager look busy, which
    made ``method=exec`` time out and hid ``mig-stuck``.
  - mig_config_apply - ``method=exec`` waits for DaemonSets that select on ``nvidia.com/gpu.deploy.client`` in every
    namespace.
  - All stock MIG configs of GPU Operator v26.7, such as ``all-1g.10gb.me``, can be named before it is installed.
  - The example AWX job templates that take nodes out of service no longer inherit AWX's global time limit.
