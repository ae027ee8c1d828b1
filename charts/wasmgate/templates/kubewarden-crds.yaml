{{- /*
Five of our CRDs have the names of Kubewarden's. Helm asks before it takes those over, but Flux and
Argo CD do not. Argo CD has no `lookup`, and gives only the cluster's API versions.
*/}}
{{- $apis := .Capabilities.APIVersions }}
{{- $foreign := and ($apis.Has "policies.kubewarden.io/v1") (not ($apis.Has "wasmgate.dev/v1")) }}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "policyservers.policies.kubewarden.io" }}
{{- $foreign = ne (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "wasmgate" }}
{{- end }}
{{- if and $foreign (not .Values.replaceKubewardenCRDs) }}
{{- fail "this cluster has Kubewarden's CRDs, which the chart would replace. Follow docs/moving/kubewarden.md, and then set replaceKubewardenCRDs=true" }}
{{- end }}
