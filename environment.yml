---
# The programs of the development environment. Python packages are in requirements/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13.*
  - uv=0.12.21
  - etcd=3.4.16
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
