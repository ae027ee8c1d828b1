{{- if .Values.installOpenReportsCRDs }}
{{- $api := dict "root" . "group" "openreports.io" "version" "v1alpha1" }}
{{ include "wasmgate.audit.reportDefinition" (merge (dict "kind" "Report" "short" "reps" "scope" "Namespaced") $api) }}
{{ include "wasmgate.audit.reportDefinition" (merge (dict "kind" "ClusterReport" "short" "creps" "scope" "Cluster") $api) }}
{{- end }}
{{- if .Values.installPolicyReportCRDs }}
{{- $api := dict "root" . "group" "wgpolicyk8s.io" "version" "v1alpha2" }}
{{ include "wasmgate.audit.reportDefinition" (merge (dict "kind" "PolicyReport" "short" "polr" "scope" "Namespaced") $api) }}
{{ include "wasmgate.audit.reportDefinition" (merge (dict "kind" "ClusterPolicyReport" "short" "cpolr" "scope" "Cluster") $api) }}
{{- end }}
