---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nvidiadrivers.nvidia.com
spec:
  group: nvidia.com
  scope: Cluster
  names: {kind: NVIDIADriver, plural: nvidiadrivers}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:  # the API server drops a field that is not listed
              type: object
              x-kubernetes-validations:
                - rule: "!self.default || !has(self.nodeSelector) || size(self.nodeSelector) == 0"
                  message: the default object takes no nodeSelector
              properties:
                default: {type: boolean, default: false}
                driverType:
                  type: string
                  default: gpu
                  enum: [gpu, vgpu, vgpu-host-manager]
                  x-kubernetes-validations: [{rule: self == oldSelf, message: driverType is immutable}]
                usePrecompiled:
                  type: boolean
                  x-kubernetes-validations: [{rule: self == oldSelf, message: usePrecompiled is immutable}]
                kernelModuleType: {type: string, default: auto, enum: [auto, open, proprietary]}
                repository: {type: string}
                image: {type: string, default: nvcr.io/nvidia/driver}
                version: {type: string}
                imagePullPolicy: {type: string}
                priorityClassName: {type: string}
                secretEnv: {type: string}
                hostNetwork: {type: boolean}
                useOpenKernelModules: {type: boolean}
                args: &words {type: array, items: {type: string}}
                imagePullSecrets: *words
                env: &objects {type: array, items: *anything}
                tolerations: *objects
                annotations: &pairs {type: object, additionalProperties: {type: string}}
                labels: *pairs
                nodeSelector: *pairs
                certConfig: &named {type: object, properties: {name: {type: string}}}
                kernelModuleConfig: *named
                repoConfig: *named
                virtualTopologyConfig: *named
                gdrcopy: *anything
                gds: *anything
                licensingConfig: *anything
                livenessProbe: *anything
                manager: *anything
                nodeAffinity: *anything
                podSecurityContext: *anything
                rdma: *anything
                readinessProbe: *anything
                resources: *anything
                startupProbe: *anything
                upgradePolicy:
                  type: object
                  properties:
                    autoUpgrade: {type: boolean, default: true}
                    maxParallelUpgrades: {type: integer, default: 1}
                    maxUnavailable: {x-kubernetes-int-or-string: true, default: 25%}
                    waitForCompletion:
                      type: object
                      properties:
                        podSelector: {type: string}
                        timeoutSeconds: {type: integer, default: 0}
                    podDeletion:
                      type: object
                      properties:
                        deleteEmptyDir: &unset {type: boolean, default: false}
                        force: *unset
                        timeoutSeconds: {type: integer, default: 300}
                    drain:
                      type: object
                      properties:
                        deleteEmptyDir: *unset
                        enable: *unset
                        force: *unset
                        podSelector: {type: string}
                        timeoutSeconds: {type: integer, default: 300}
