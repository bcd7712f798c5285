{{- if .Values.gpuCluster.deployCR }}
apiVersion: nvidia.com/v1alpha1
kind: GPUCluster
metadata:
  name: gpu-cluster
  labels:
    app.kubernetes.io/instance: {{ .Release.Name }}
    app.kubernetes.io/version: {{ .Chart.AppVersion }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  daemonsets: {{ toJson .Values.daemonsets }}
  draDriver: {{ toJson .Values.draDriver }}
  dcgmExporter: {{ pick .Values.dcgmExporter "enabled" "version" "env" "resources" "serviceMonitor" | toJson }}
{{- end }}
