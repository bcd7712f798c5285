---
minor_changes:
  - >-
    Nodes under DRA, with a GPUCluster or a stand-alone driver, are diagnosed and verified by their ResourceSlices, and
    their drivers are rolled. Claims for admin access or IMEX channels do not make a node busy.
  - >-
    The budget, the drain, the verifier and the report know HAMi, Volcano, KAI, and KubeVirt's and Kata's passthrough and
    vGPU. KAI's reservation pods are never evicted. A kind that we do not know is busy, serving and not verified.
  - The new option ``gpu_resources`` names further GPU resources, and ``gpus`` says how many GPUs a node should have.
  - gpu_fleet_info - each node has its kind of ``supply``.
  - >-
    gpu_fleet_access - every tier may list and watch ResourceSlices, and list ResourceClaims. Run the playbook ``access``
    again if you use DRA.
bugfixes:
  - A taint that would shut out HAMi's or Volcano's device plugin is refused.
  - A node that offers another number of GPUs than its sharing config means is no longer healthy.
  - A node that no NVIDIADriver selects is reported as ``driver-unowned``, though its GPUs may still work.
  - A node with two GPU models is no longer reported as ``mig-drift``.
  - A node whose product name is too long for a label no longer waits for that label.
  - gpu_fleet_info - ``driver_version`` is the version that is loaded, not a branch, a digest or one that never loaded.
