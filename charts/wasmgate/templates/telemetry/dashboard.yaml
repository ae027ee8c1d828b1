{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
{{- $metadata := include "wasmgate.metadata" (dict "root" $ "component" "telemetry" "name" (printf "%s-dashboard" (include "wasmgate.fullname" $))) | fromYaml }}
{{- $_ := merge $metadata.labels (.labels | default dict) }}
{{- with .namespace }}{{ $_ = set $metadata "namespace" . }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  wasmgate.json: |
    {{- $.Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
