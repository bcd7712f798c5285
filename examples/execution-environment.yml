---
# Put the output of `ansible-galaxy collection build` beside this file, and run `ansible-builder build --tag gpu-fleet`.
# The collection's own metadata brings the kubernetes library and, on Fedora, Helm.
version: 3
images:
  base_image:
    name: fedora:44
dependencies:
  python_interpreter:
    package_system: python3
    python_path: /usr/bin/python3
  ansible_core:
    package_pip: ansible-core
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - name: collections/gpuops-fleet-1.0.0.tar.gz
        type: file
additional_build_files:
  - src: gpuops-fleet-1.0.0.tar.gz
    dest: collections
