{{- range list .Values.devicePlugin.config .Values.migManager.config }}
{{- if and .create .data }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
data: {{ toJson .data }}
{{- end }}
{{- end }}
