{{- $name := printf "%s-controller" (include "wasmgate.fullname" .) }}
{{- $self := dict "root" $ "component" "controller" "name" $name }}
{{- $telemetry := include "wasmgate.telemetryMode" . }}
{{- $collector := .Values.telemetry.custom }}
{{- $secure := and (eq $telemetry "custom") (not $collector.insecure) }}
{{- $collectorCA := ternary $collector.otelCollectorCertificateSecret "" $secure }}
{{- $collectorClient := ternary $collector.otelCollectorClientCertificateSecret "" $secure }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wasmgate.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "wasmgate.selectorLabels" $self | nindent 6 }}
  {{- if .Values.hostNetwork }}
  # A second pod could not have the node's ports while the first holds them.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "wasmgate.labels" $self | nindent 8 }}
      {{- $sidecar := ternary (dict "sidecar.opentelemetry.io/inject" "true") (dict) (eq $telemetry "sidecar") }}
      {{- with merge (dict) (.Values.podAnnotations | default dict) (.Values.additionalAnnotations | default dict) $sidecar }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "wasmgate.podSettings" $self | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: controller
          image: {{ include "wasmgate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --leader-elect
            - --deployments-namespace={{ .Release.Namespace }}
            - --webhook-service-name={{ include "wasmgate.controllerService" . }}
            - --webhook-server-port={{ .Values.ports.webhook }}
            - --health-probe-bind-address=:{{ .Values.ports.healthProbe }}
            - --metrics-bind-address=:{{ .Values.ports.metrics }}
            - --log-level={{ .Values.logLevel }}
            - --policy-server-image={{ include "wasmgate.image" . }}
            - --policy-server-image-pull-policy={{ .Values.image.pullPolicy }}
            - --defaults-configmap={{ include "wasmgate.fullname" . }}-defaults
            - --exempt-namespaces={{ include "wasmgate.exemptNamespaces" . }}
            - --system-namespaces={{ include "wasmgate.systemNamespaces" . }}
            - --system-namespaces-failure-policy={{ .Values.systemNamespacesFailurePolicy | default "Ignore" }}
            {{- with include "wasmgate.exemptGroups" . }}
            - --exempt-groups={{ . }}
            {{- end }}
            {{- include "wasmgate.productFlags" . | nindent 12 }}
            {{- range list "audit-scanner" "audit-scanner-view" "context-watcher" "controller" "pull-secrets" "reader" "report-crds" }}
            - --own-cluster-roles={{ include "wasmgate.fullname" $ }}-{{ . }}
            {{- end }}
            - --create-report-crds={{ include "wasmgate.audit.reportDefinitions" . }}
            - --ca-lifetime={{ .Values.certificates.caLifetime }}
            - --leaf-lifetime={{ .Values.certificates.leafLifetime }}
            - --ca-settle={{ .Values.certificates.settle }}
            {{- with .Values.certificates.ownCASecret }}
            - --own-ca-secret={{ . }}
            {{- end }}
            {{- if .Values.mTLS.enable }}
            - --client-ca-configmap-name={{ .Values.mTLS.configMapName }}
            {{- end }}
            {{- if .Values.alwaysAcceptAdmissionReviewsOnDeploymentsNamespace }}
            - --always-accept-admission-reviews-on-deployments-namespace
            {{- end }}
            {{- with include "wasmgate.pullSecrets" . }}
            - --image-pull-secrets={{ . }}
            {{- end }}
            {{- if .Values.hostNetwork }}
            - --host-network
            {{- end }}
            {{- if .Values.telemetry.metrics }}
            - --enable-metrics
            {{- end }}
            {{- if .Values.telemetry.tracing }}
            - --enable-tracing
            {{- end }}
            {{- if eq $telemetry "sidecar" }}
            - --enable-otel-sidecar
            - --policy-server-metrics-port={{ .Values.telemetry.sidecar.metrics.port }}
            {{- end }}
            {{- with $collectorCA }}
            - --opentelemetry-certificate-secret={{ . }}
            {{- end }}
            {{- with $collectorClient }}
            - --opentelemetry-client-certificate-secret={{ . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- /* The controller hands these on to the servers, and mounts the Secrets there. */}}
            {{- if eq $telemetry "custom" }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ $collector.endpoint | quote }}
            - name: OTEL_EXPORTER_OTLP_INSECURE
              value: {{ $collector.insecure | quote }}
            {{- end }}
            {{- if $collectorCA }}
            - name: OTEL_EXPORTER_OTLP_CERTIFICATE
              value: /otel/ca/ca.crt
            {{- end }}
            {{- if $collectorClient }}
            - name: OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE
              value: /otel/client/tls.crt
            - name: OTEL_EXPORTER_OTLP_CLIENT_KEY
              value: /otel/client/tls.key
            {{- end }}
            {{- with .Values.additionalEnvironmentVariables }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: https, containerPort: {{ .Values.ports.webhook }} }
            - { name: health, containerPort: {{ .Values.ports.healthProbe }} }
            - { name: metrics, containerPort: {{ .Values.ports.metrics }} }
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.resources.controller | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $collectorCA $collectorClient }}
          {{- $secrets := dict "ca" $collectorCA "client" $collectorClient }}
          volumeMounts:
            {{- range $folder, $secret := $secrets }}
            {{- if $secret }}
            - { name: otel-{{ $folder }}, mountPath: /otel/{{ $folder }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        {{- range $folder, $secret := $secrets }}
        {{- if $secret }}
        - { name: otel-{{ $folder }}, secret: { secretName: {{ $secret | quote }} } }
        {{- end }}
        {{- end }}
      {{- end }}
