{{- if eq (include "wasmgate.telemetryMode" .) "sidecar" }}
{{- $telemetry := .Values.telemetry }}
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata:
  {{- include "wasmgate.metadata" (dict "root" $ "component" "telemetry" "name" (include "wasmgate.fullname" .)) | nindent 2 }}
spec:
  mode: sidecar
  config:
    receivers:
      otlp:
        protocols:
          grpc: { endpoint: "localhost:4317" }
    exporters:
      {{- if $telemetry.metrics }}
      prometheus: { endpoint: "0.0.0.0:8080" }
      {{- end }}
      {{- if $telemetry.tracing }}
      otlp: {{ toJson $telemetry.sidecar.tracing.jaeger }}
      {{- end }}
    service:
      pipelines:
        {{- if $telemetry.metrics }}
        metrics: { receivers: [otlp], exporters: [prometheus] }
        {{- end }}
        {{- if $telemetry.tracing }}
        traces: { receivers: [otlp], exporters: [otlp] }
        {{- end }}
{{- end }}
