{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "wasmgate.metadata" (dict "root" $ "component" "telemetry" "name" (include "wasmgate.fullname" .)) | fromYaml }}
{{- $_ := merge $metadata.labels (.Values.serviceMonitor.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: kubewarden
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [controller, policy-server]
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
