{{/* Takes (dict "root" $ "kind" KIND "name" NAME "spec" SPEC). */}}
{{- define "wasmgate.defaultManifest" -}}
{{- $labels := include "wasmgate.labels" (dict "root" .root "component" "defaults") | fromYaml }}
{{- $metadata := dict "name" .name "labels" (omit $labels "app.kubernetes.io/managed-by" "helm.sh/chart") }}
{{- with .root.Values.additionalAnnotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- dict "apiVersion" "policies.kubewarden.io/v1" "kind" .kind "metadata" $metadata "spec" .spec | toPrettyJson }}
{{- end }}

{{- define "wasmgate.defaultPolicyServer" -}}
{{- $values := .Values.policyServer }}
{{- $spec := dict "replicas" $values.replicaCount }}
{{- range $field, $value := pick .Values.global "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
{{- if $value }}{{ $_ := set $spec $field $value }}{{ end }}
{{- end }}
{{- range $field, $value := pick $values "serviceAccountName" "env" "annotations" "labels" "securityContexts" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "requests" "limits" "imagePullSecret" "insecureSources" "verificationConfig" "sigstoreTrustConfig" "webhookPort" "readinessProbePort" "metricsPort" }}
{{- if $value }}{{ $_ := set $spec $field $value }}{{ end }}
{{- end }}
{{- $credentials := dict }}
{{- range $field, $value := $values.registryCredentials }}
{{- if $value }}{{ $_ := set $credentials $field $value }}{{ end }}
{{- end }}
{{- with $credentials.installer }}
{{- if not (and .image .command) }}{{ fail "policyServer.registryCredentials.installer needs an image and a command" }}{{ end }}
{{- end }}
{{- if and (or $credentials.providers $credentials.helpers) (not (or $credentials.programs $credentials.installer)) }}
{{- fail "policyServer.registryCredentials: providers and helpers need programs or an installer" }}
{{- end }}
{{- with $credentials }}{{ $_ := set $spec "registryCredentials" . }}{{ end }}
{{- if $values.decisionLog }}
{{- $_ := set $spec "env" (prepend ($spec.env | default list) (dict "name" "KUBEWARDEN_DECISION_LOG" "value" "-")) }}
{{- end }}
{{- /* For these, zero and the empty list mean something. */}}
{{- range $field, $value := pick $values "minAvailable" "maxUnavailable" "namespacedPoliciesCapabilities" "namespacedPoliciesFrom" "namespacedPoliciesModules" }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $spec $field $value }}{{ end }}
{{- end }}
{{- with $values.sourceAuthorities }}
{{- $authorities := dict }}
{{- range . }}{{ $_ := set $authorities .uri (concat (get $authorities .uri | default list) .certs) }}{{ end }}
{{- $_ := set $spec "sourceAuthorities" $authorities }}
{{- end }}
{{- /* On the host's network, the server's usual probe port is the controller's. */}}
{{- if and .Values.hostNetwork (not $values.readinessProbePort) (eq (int .Values.ports.healthProbe) 8081) }}
{{- $_ := set $spec "readinessProbePort" 8082 }}
{{- end }}
{{- include "wasmgate.defaultManifest" (dict "root" $ "kind" "PolicyServer" "name" "default" "spec" $spec) }}
{{- end }}

{{/* Takes (dict "root" $ "policy" ENTRY_OF_THE_FILE "values" ITS_VALUES). */}}
{{- define "wasmgate.recommendedPolicy" -}}
{{- $all := .root.Values.recommendedPolicies }}
{{- $spec := dict "module" (printf "builtin://%s" .policy.name) "mutating" false "rules" .policy.rules }}
{{- $_ := set $spec "mode" (.values.mode | default $all.defaultPolicyMode) }}
{{- $_ = set $spec "settings" (.values.settings | default dict) }}
{{- range $path := .policy.neededBy }}
{{- $value := $spec.settings }}
{{- range splitList "." $path }}
{{- if kindIs "map" $value }}{{ $value = get $value . }}{{ else }}{{ $value = "" }}{{ end }}
{{- end }}
{{- if $value }}{{ $spec = mergeOverwrite $spec $.policy.grant }}{{ end }}
{{- end }}
{{- with include "wasmgate.systemNamespaces" .root }}
{{- $skipped := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (splitList "," .) }}
{{- $_ = set $spec "namespaceSelector" (dict "matchExpressions" (list $skipped)) }}
{{- end }}
{{- include "wasmgate.defaultManifest" (dict "root" .root "kind" "ClusterAdmissionPolicy" "name" (printf "recommended-%s" .policy.name) "spec" $spec) }}
{{- end }}
