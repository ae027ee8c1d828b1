{{- /* For a cluster that never had Kyverno. The controller checks each spec, so no schema does. */}}
{{- if (.Values.kyverno).installCRDs }}
{{- $kinds := dict "ValidatingPolicy" "vpol" "MutatingPolicy" "mpol" "NamespacedValidatingPolicy" "nvpol" "NamespacedMutatingPolicy" "nmpol" "ImageValidatingPolicy" "ivpol" "NamespacedImageValidatingPolicy" "nivpol" "PolicyException" "" }}
{{- range $kind, $short := $kinds }}
{{- $plural := lower $kind | replace "policy" (ternary "policies" "policy" (ne $short "")) | replace "exception" "exceptions" }}
{{- $isNamespaced := hasPrefix "Namespaced" $kind }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  {{- include "wasmgate.productDefinition" (dict "root" $ "name" (printf "%s.policies.kyverno.io" $plural)) | nindent 2 }}
spec:
  group: policies.kyverno.io
  scope: {{ ternary "Namespaced" "Cluster" (or $isNamespaced (not $short)) }}
  names:
    kind: {{ $kind }}
    plural: {{ $plural }}
    categories: [kyverno]
    {{- with $short }}
    shortNames: [{{ . }}]
    {{- end }}
  versions:
    {{- range ternary (list "v1" "v1beta1") (list "v1" "v1beta1" "v1alpha1") $isNamespaced }}
    - name: {{ . }}
      served: true
      storage: {{ eq . "v1beta1" }}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
      {{- if $short }}
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: boolean, jsonPath: .status.conditionStatus.ready}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.conditionStatus.message, priority: 1}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
