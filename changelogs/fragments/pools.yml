---
minor_changes:
  - >-
    A pool's new option ``driver`` gives it an NVIDIADriver of its own, to which its nodes move one by one, and likewise
    back. Rollbacks, cures and tolerations go to that object.
  - The new option and role ``sharing`` roll time-slicing and MPS node by node, and prove them by ``allocatable``.
  - The new option ``labels`` keeps node labels, as ``taints`` keeps taints.
  - The admission policy also gives a new node its pool's labels and driver.
  - A change of the driver in a run that selects only some nodes warns that the others get it when their pods restart.
bugfixes:
  - >-
    For an NVIDIADriver that someone else keeps, a toleration, a cure or a rollback is given as the change to make in that
    object. The operator's values are no longer changed in vain, and a dry run predicts the refusal.
