{{/* The labels and annotations of the scanner's objects. */}}
{{- define "wasmgate.audit.metadata" -}}
labels:
  {{- include "wasmgate.labels" (dict "root" . "component" "audit-scanner") | nindent 2 }}
{{ include "wasmgate.annotations" . }}
{{- end }}

{{/*
One report CRD, from `root`, `group`, `version`, `kind`, `short` and `scope`.
Other tools share these CRDs, so one that this release does not own is left alone, and the schema
keeps fields that we do not write.
*/}}
{{- define "wasmgate.audit.reportDefinition" -}}
{{- $name := printf "%ss.%s" (lower .kind) .group }}
{{- $present := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $present) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present) }}
{{- if or (not $present) (eq (join "/" $owner) (printf "%s/%s" .root.Release.Namespace .root.Release.Name)) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels:
    {{- include "wasmgate.labels" (dict "root" .root "component" "audit-scanner") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: {{ .group }}
  scope: {{ .scope }}
  names:
    kind: {{ .kind }}
    listKind: {{ .kind }}List
    singular: {{ lower .kind }}
    plural: {{ lower .kind }}s
    shortNames: [{{ .short }}]
  versions:
    - name: {{ .version }}
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .scope.kind}
        - {name: Subject, type: string, jsonPath: .scope.name}
        {{- range list "pass" "fail" "warn" "error" "skip" }}
        - {name: {{ title . }}, type: integer, jsonPath: .summary.{{ . }}}
        {{- end }}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What policies found in one or more objects.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            scope:
              description: The object that was checked.
              type: object
              x-kubernetes-map-type: atomic
              properties:
                {{- range list "apiVersion" "kind" "namespace" "name" "uid" "resourceVersion" "fieldPath" }}
                {{ . }}: {type: string}
                {{- end }}
            summary:
              description: How many results there are of each sort.
              type: object
              properties:
                {{- range list "pass" "fail" "warn" "error" "skip" }}
                {{ . }}: {type: integer}
                {{- end }}
            results:
              description: One entry for each policy.
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [policy]
                properties:
                  policy: {type: string, description: The policy's id.}
                  source: {type: string, description: The engine that ran the policy.}
                  result: {type: string, enum: [pass, fail, warn, error, skip]}
                  severity: {type: string, enum: [critical, high, medium, low, info]}
                  category: {type: string}
                  message: {type: string, description: What the policy said.}
                  scored: {type: boolean}
                  timestamp:
                    description: When the result was reached.
                    type: object
                    properties:
                      seconds: {type: integer, format: int64}
                      nanos: {type: integer, format: int32}
                  properties:
                    description: Further facts, such as the module's digest.
                    type: object
                    additionalProperties: {type: string}
{{- end }}
{{- end }}
