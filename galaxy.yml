---
namespace: gpuops
name: fleet
version: 1.0.0
readme: README.md
description: Keep the GPU nodes of Kubernetes clusters in a declared state.
authors:
  - The gpuops.fleet contributors
license:
  - GPL-3.0-or-later
tags:
  - infrastructure
  - kubernetes
  - gpu
  - nvidia
  - mig
dependencies:
  kubernetes.core: ">=6.0.0"
repository: https://example.org/gpuops/fleet  # Galaxy requires one, and the project has no public home yet
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - changelogs/.*
  - changelogs/fragments
  - environment.yml
  - examples/awx  # a project of its own, whose playbooks Galaxy's linter cannot resolve
  - molecule
  - pyproject.toml
  - requirements
  - scripts
  - tests
