{{- /* Also without the default PolicyServer, so that one of the user's can name this account. */}}
{{- $account := .Values.policyServer.serviceAccountName }}
{{- $role := dict "root" $ "component" "policy-server" "cluster" true "name" (printf "%s-context-watcher" (include "wasmgate.fullname" .)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wasmgate.metadata" (dict "root" $ "component" "policy-server" "name" $account "annotations" .Values.policyServer.serviceAccountAnnotations) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasmgate.metadata" $role | nindent 2 }}
rules:
  # An exception for a workload covers its Pods, and these lead from one to the other.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  # An exception may select namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- if ne (include "wasmgate.productMode" .Values.gatekeeper) "off" }}
  # The kinds that templates commonly read from the inventory. Only those that one does are cached.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services, serviceaccounts, persistentvolumes, persistentvolumeclaims, replicationcontrollers, resourcequotas, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [apps, autoscaling, batch, networking.k8s.io, node.k8s.io, policy, scheduling.k8s.io, storage.k8s.io]
    resources: [deployments, statefulsets, daemonsets, replicasets, horizontalpodautoscalers, jobs, cronjobs, ingresses, ingressclasses, networkpolicies, runtimeclasses, poddisruptionbudgets, priorityclasses, storageclasses]
    verbs: [get, list, watch]
  {{- end }}
  {{- range .Values.policyServer.permissions }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: {{ toJson .resources }}
    verbs: {{ .verbs | default (list "get" "list" "watch") | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasmgate.metadata" $role | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $account | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- with (.Values.policyServer.registryCredentials).podPullSecretsFrom }}
{{- $role := dict "root" $ "component" "policy-server" "cluster" true "name" (printf "%s-pull-secrets" (include "wasmgate.fullname" $)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasmgate.metadata" $role | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets, serviceaccounts]
    verbs: [get]
{{- range ternary (list "") . (has "*" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (empty .) }}
metadata:
  {{- include "wasmgate.metadata" $role | nindent 2 }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $account | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
