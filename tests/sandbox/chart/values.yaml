---
clusterPolicy: {deployCR: true}
gpuCluster: {deployCR: false}
operator:
  upgradeCRD: false  # true in NVIDIA's chart; its Job would slow every test down
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
daemonsets:
  labels: {}
  annotations: {}
  priorityClassName: system-node-critical
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
mig:
  strategy: single
driver:
  enabled: true
  repository: registry.example/nvidia
  image: driver
  usePrecompiled: false
  nvidiaDriverCRD: {enabled: false, deployDefaultCR: true, driverType: gpu}
  kernelModuleType: auto
  manager: {repository: registry.example/nvidia, image: k8s-driver-manager, version: v0.12.0}
  rdma: {enabled: false, useHostMofed: false}
  version: "595.91.07"
  startupProbe: {initialDelaySeconds: 60, periodSeconds: 10, timeoutSeconds: 60, failureThreshold: 120}
  upgradePolicy: {autoUpgrade: true, maxParallelUpgrades: 1, maxUnavailable: 25%}
draDriver: {version: v0.5.0, computeDomains: {enabled: true}}
sandboxWorkloads: {enabled: false, defaultWorkload: container, mode: kubevirt}
vgpuManager: {enabled: false}
toolkit: {enabled: true}
validator: {}
gfd: {enabled: true}
dcgmExporter: {enabled: true}
devicePlugin:
  enabled: true
  config: {create: false, name: "", default: "", data: {}}
migManager:
  enabled: true
  version: v0.15.0
  config: {create: false, name: "", default: all-disabled, data: {}}
nfd:
  enabled: true
node-feature-discovery:
  worker:
    config:
      sources:
        pci: {deviceClassWhitelist: ["02", "0200", "0207", "0300", "0302"], deviceLabelFields: [vendor]}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Equal, value: "", effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
