---
minor_changes:
  - A converge drains a node once for its driver and its MIG layout together, through the new module ``gpu_node_rollout``.
  - Each entry of ``nodes``, in results and reports, has a reason ``code`` and a list of ``codes``.
  - >-
    While we have a node, ``karpenter.sh/do-not-disrupt`` and ``cluster-autoscaler.kubernetes.io/scale-down-disabled``
    keep autoscalers from removing it. Only the annotations that we added are removed.
  - A held node also gets the taint ``gpuops.fleet/held:NoSchedule``, if someone else had cordoned it or the GPU stack tolerates the taint.
bugfixes:
  - A pause, a hold, another tool's mark or a newly declared version now stops a drain that is under way, and the node is given back.
  - A version that is declared during a drain is no longer applied, or blamed, under the earlier version's name.
  - A toolkit restart no longer counts as a driver's canary, nor one GPU model's MIG layout as that of all models.
  - A canary that is deleted after it cost a job, or whose run is killed, no longer lets the next node take the unproven change.
  - A failed driver version stays stopped after other changes to the pod template, on every operating system, and after ``driver_recovery``.
  - A run that loses the API server while it claims a node can no longer exceed ``max_unavailable``.
  - Nodes that offer no ``nvidia.com/gpu`` resource, such as those under DRA, count against ``max_unavailable`` like any other.
  - A failed node is released only after the same verification as any other, and never under a pause or during another tool's work.
  - A rollout force-deletes stuck pods only within ``stuck_for`` and ``max_deletions``, and reports them.
  - A workload that tolerates the cordon is evicted once, and the drain then fails with the toleration's name.
  - A run gives up on a cordon that another tool keeps lifting, and a cordon that its owner lifted is not put back for good.
  - A failed node's result and diff name the pods that were evicted.
  - A fleet-wide ``mig_config`` is no longer drift on a node that cannot do MIG. The node is ``ok``, with the finding ``mig-not-applicable``.
  - A MIG layout that a later run verifies is noted on the node, so that a GPU that is lost afterwards is noticed.
  - gpu_node_drain - a drain fails if the Node was deleted and registered again meanwhile.
  - gpu_node_drain - restoring one node's MIG layout no longer leaves the other nodes' cordons unguarded.
  - gpu_node_drain - ``state=cordoned`` succeeds, with a warning, for an account that may not acknowledge a failure.
  - stuck_pod_breaker, and a rollout that follows NVIDIA's controller, keep off a node that another maintenance tool has marked.
