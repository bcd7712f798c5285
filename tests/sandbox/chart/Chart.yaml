---
apiVersion: v2
name: gpu-operator
description: A stand-in for NVIDIA's chart, with the same values paths. Its images do not exist.
version: v26.7.0
appVersion: v26.7.0
