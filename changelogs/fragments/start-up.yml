---
minor_changes:
  - >-
    Tasks start sooner. On the controller a module runs from the installed collection instead of being packed, and its
    bytecode is kept in ``~/.ansible/gpuops.fleet/bytecode``, which is safe to delete.
  - The ``kubernetes`` library is imported only for exec plugins, auth providers and service accounts.
