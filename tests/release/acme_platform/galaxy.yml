---
namespace: acme
name: platform
version: 1.0.0
readme: README.md
authors: [The gpuops.fleet contributors]
dependencies:
  gpuops.fleet: ">=1.0.0,<2.0.0"
