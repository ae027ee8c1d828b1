{{/* A line for each reason why values that are set have no effect, naming those values. */}}
{{- define "wasmgate.noEffect" -}}
{{- $v := .Values }}
{{- $mode := include "wasmgate.telemetryMode" . }}
{{- $audit := $v.auditScanner }}
{{- /* Each entry: whether it applies, the reason, and the values or sections that it idles. */}}
{{- $rules := list
  (list true "Kubewarden's, with no counterpart here" "preDeleteJob preDeleteHook crdVersion policy-reporter policyServer.image auditScanner.image resources.postInstallJob recommendedPolicies.defaultPoliciesRegistry")
  (list (not $v.policyServer.enabled) "policyServer.enabled is false" "policyServer")
  (list (not $audit.enable) "auditScanner.enable is false" "auditScanner resources.auditScanner")
  (list (ne $audit.serviceAccountName "audit-scanner") "the audit's account is your own" "auditScanner.extraRules auditScanner.serviceAccountAnnotations")
  (list (not $v.recommendedPolicies.enabled) "recommendedPolicies.enabled is false" "recommendedPolicies")
  (list (eq (include "wasmgate.productMode" $v.kyverno) "off") "kyverno.mode is off" "kyverno.exceptionNamespace")
  (list (eq (include "wasmgate.productMode" $v.gatekeeper) "off") "gatekeeper.mode is off" "gatekeeper.namespace gatekeeper.failurePolicy gatekeeper.enableDeleteOperations gatekeeper.enableConnectOperations")
  (list (not $v.mTLS.enable) "mTLS.enable is false" "mTLS")
  (list (not $mode) "telemetry.metrics and telemetry.tracing are false" "telemetry")
  (list (eq $mode "sidecar") "telemetry.mode is sidecar" "telemetry.custom")
  (list (eq $mode "custom") "telemetry.mode is custom" "telemetry.sidecar")
  (list (not $v.telemetry.tracing) "telemetry.tracing is false" "telemetry.sidecar.tracing")
  (list $v.telemetry.custom.insecure "telemetry.custom.insecure is true" "telemetry.custom.otelCollectorCertificateSecret telemetry.custom.otelCollectorClientCertificateSecret")
  (list (not (hasPrefix (printf "%v/" (dig "cattle" "systemDefaultRegistry" "" $v.global)) (include "wasmgate.image" .))) "image.repository names a registry" "global.cattle.systemDefaultRegistry")
}}
{{- range list "serviceMonitor" "prometheusRule" "grafanaDashboard" "networkPolicy" }}
{{- $rules = append $rules (list (not (get $v . | default dict).enabled) (printf "%s.enabled is false" .) .) }}
{{- end }}
{{- range $key, $_ := .Files.Get "recommended-policies.yaml" | fromYaml }}
{{- $path := printf "recommendedPolicies.%s" $key }}
{{- $rules = append $rules (list (not (get $v.recommendedPolicies $key | default dict).enabled) (printf "%s.enabled is false" $path) (printf "%s.mode %s.settings" $path $path)) }}
{{- end }}
{{- $foreign := list }}
{{- range $key, $_ := omit $v.global "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "skipNamespaces" "cattle" }}
{{- $foreign = append $foreign (printf "global.%s" $key) }}
{{- end }}
{{- range $key, $_ := omit ($v.global.cattle | default dict) "systemDefaultRegistry" }}
{{- $foreign = append $foreign (printf "global.cattle.%s" $key) }}
{{- end }}
{{- $rules = append $rules (list $foreign "this chart does not read them" (join " " $foreign)) }}

{{- /* Values that work although their section is off, and the switches themselves. */}}
{{- $done := list "policyServer.enabled" "policyServer.serviceAccountName" "policyServer.serviceAccountAnnotations" "policyServer.permissions" "policyServer.registryCredentials.podPullSecretsFrom" "auditScanner.enable" "auditScanner.reportCRDsKind" "auditScanner.skipAdditionalNamespaces" "recommendedPolicies.skipAdditionalNamespaces" }}
{{- $defaults := .Files.Get "optional-defaults.yaml" | fromYaml }}
{{- range $rules }}
{{- if first . }}
{{- $named := list }}
{{- range $path := splitList " " (last .) }}
{{- $value := $v }}{{ $default := $defaults }}
{{- range splitList "." $path }}
{{- $value = get (ternary $value (dict) (kindIs "map" $value)) . }}
{{- $default = get (ternary $default (dict) (kindIs "map" $default)) . }}
{{- end }}
{{- range include "wasmgate.changed" (list $path $value $default) | splitList " " | compact }}
{{- if not (has . $done) }}{{ $named = append $named . }}{{ $done = append $done . }}{{ end }}
{{- end }}
{{- end }}
{{- if $named }}
  {{ join ", " $named }}: {{ index . 1 }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq (toJson $v.enabled) "false" }}
  enabled: only a parent chart's condition reads it
{{- end }}
{{- end }}

{{/*
Takes (list PATH VALUE DEFAULT), and gives the paths at which the two differ, each after a space. A
DEFAULT of "" stands for any empty value, and one that is a map is compared key by key.
*/}}
{{- define "wasmgate.changed" -}}
{{- $path := index . 0 }}{{ $value := index . 1 }}{{ $default := index . 2 }}
{{- if and (kindIs "map" $value) (kindIs "map" $default) }}
{{- range $key, $inner := $value }}
{{- include "wasmgate.changed" (list (printf "%s.%s" $path $key) $inner (get $default $key)) }}
{{- end }}
{{- else if eq (toJson $default) `""` }}
{{- if $value }} {{ $path }}{{ end }}
{{- else if not (has (toJson $value) (list (toJson $default) `""` "null")) }} {{ $path }}
{{- end }}
{{- end }}
