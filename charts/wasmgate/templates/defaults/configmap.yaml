{{- /* Helm cannot install a resource together with its CRD, so the controller applies these. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasmgate.metadata" (dict "root" $ "component" "defaults" "name" (printf "%s-defaults" (include "wasmgate.fullname" .))) | nindent 2 }}
{{- if .Values.policyServer.enabled }}
data:
  policy-server.json: |
    {{- include "wasmgate.defaultPolicyServer" . | nindent 4 }}
  {{- if .Values.recommendedPolicies.enabled }}
  {{- range $key, $policy := .Files.Get "recommended-policies.yaml" | fromYaml }}
  {{- $values := get $.Values.recommendedPolicies $key }}
  {{- if and $values $values.enabled }}
  {{ $policy.name }}.json: |
    {{- include "wasmgate.recommendedPolicy" (dict "root" $ "policy" $policy "values" $values) | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
