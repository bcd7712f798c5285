---
# Put the output of `ansible-galaxy collection build` beside this file, and run `ansible-builder build --tag gpu-fleet`.
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream9
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - name: collections/gpuops-fleet-1.0.0.tar.gz
        type: file
  system:
    - helm [platform:rpm]
additional_build_files:
  - src: gpuops-fleet-1.0.0.tar.gz
    dest: collections
additional_build_steps:
  append_base:
    - RUN $PKGMGR install -y epel-release  # has Helm
  prepend_galaxy:
    - COPY _build/collections /build/collections
