{{- if and .Values.clusterPolicy.deployCR .Values.gpuCluster.deployCR }}
{{- fail "set only one of clusterPolicy.deployCR and gpuCluster.deployCR" }}
{{- end }}
{{- if and .Values.gpuCluster.deployCR .Values.driver.enabled (not .Values.driver.nvidiaDriverCRD.enabled) }}
{{- fail "a GPUCluster needs driver.nvidiaDriverCRD.enabled" }}
{{- end }}
{{- with .Values.devicePlugin.config }}
{{- if and .create (not (and .name .data)) }}
{{- fail "devicePlugin.config.create needs a name and data" }}
{{- end }}
{{- end }}
