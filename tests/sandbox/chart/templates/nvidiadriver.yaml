{{- $driver := .Values.driver }}
{{- if and $driver.enabled $driver.nvidiaDriverCRD.enabled $driver.nvidiaDriverCRD.deployDefaultCR }}
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata:
  name: default
spec:
  default: true
  driverType: {{ $driver.nvidiaDriverCRD.driverType }}
  version: {{ quote $driver.version }}
  usePrecompiled: {{ $driver.usePrecompiled }}
  {{- $plain := pick $driver "repository" "image" "kernelModuleType" "imagePullSecrets" "manager" "startupProbe" "rdma" "certConfig" "kernelModuleConfig" "secretEnv" "resources" "env" "args" "hostNetwork" }}
  {{- range $field, $value := merge $plain (pick .Values.daemonsets "annotations" "labels" "tolerations") (pick .Values "gds" "gdrcopy") }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- with dig "repoConfig" "configMapName" "" $driver }}
  repoConfig: {name: {{ . }}}
  {{- end }}
  {{- with $driver.upgradePolicy }}
  upgradePolicy:
    autoUpgrade: {{ .autoUpgrade | default false }}
    maxParallelUpgrades: {{ .maxParallelUpgrades | default 0 }}
    maxUnavailable: {{ .maxUnavailable | default "25%" }}
    waitForCompletion: {{ .waitForCompletion | default dict | toJson }}
    podDeletion: {{ .gpuPodDeletion | default dict | toJson }}
    drain: {{ .drain | default dict | toJson }}
  {{- end }}
{{- end }}
