{{- if .Values.clusterPolicy.deployCR }}
{{- $chart := printf "%s-%s" .Chart.Name .Chart.Version }}
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
  labels:
    app.kubernetes.io/instance: {{ .Release.Name }}
    app.kubernetes.io/version: {{ .Chart.AppVersion }}
    helm.sh/chart: {{ $chart }}
spec:
  {{- $labels := merge (dict "helm.sh/chart" $chart) .Values.daemonsets.labels }}
  daemonsets: {{ set (pick .Values.daemonsets "annotations" "priorityClassName" "tolerations") "labels" $labels | toJson }}
  sandboxWorkloads: {{ toJson .Values.sandboxWorkloads }}
  vgpuManager: {{ pick .Values.vgpuManager "enabled" | toJson }}
  mig: {{ pick .Values.mig "strategy" | toJson }}
  {{- if .Values.driver.nvidiaDriverCRD.enabled }}
  driver: {{ set (pick .Values.driver "enabled") "useNvidiaDriverCRD" true | toJson }}
  {{- else }}
  driver: {{ pick .Values.driver "enabled" "repository" "image" "version" "usePrecompiled" "env" "resources" "startupProbe" "upgradePolicy" | toJson }}
  {{- end }}
  {{- range list "toolkit" "validator" "gfd" "dcgmExporter" "devicePlugin" "migManager" }}
  {{- $values := index $.Values . }}
  {{- $settings := pick $values "enabled" "version" "env" "resources" "serviceMonitor" }}
  {{- with $values.config }}{{ $_ := set $settings "config" (pick . "name" "default") }}{{ end }}
  {{ . }}: {{ toJson $settings }}
  {{- end }}
{{- end }}
