{{- define "wasmgate.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for any suffix of ours, even on a CronJob. */}}
{{- define "wasmgate.fullname" -}}
{{- $name := include "wasmgate.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | replace "." "-" | trunc 36 | trimAll "-" }}
{{- end }}

{{/* A Service's name must start with a letter, which a release's need not. */}}
{{- define "wasmgate.controllerService" -}}
{{- $name := printf "%s-controller" (include "wasmgate.fullname" .) }}
{{- ternary $name (printf "wasmgate-%s" $name) (regexMatch "^[a-z]" $name) }}
{{- end }}

{{- define "wasmgate.image" -}}
{{- $repository := .Values.image.repository }}
{{- $registry := dig "cattle" "systemDefaultRegistry" "" .Values.global }}
{{- if and $registry (not (regexMatch "^([^/]*[.:][^/]*|localhost)/" $repository)) }}
{{- $repository = printf "%s/%s" $registry $repository }}
{{- end }}
{{- $tag := .Values.image.tag }}
{{- /* Helm reads a tag of digits as a number, and would print a long one with an exponent. */}}
{{- if and (kindIs "float64" $tag) (eq (floor $tag) $tag) }}{{ $tag = int64 $tag }}{{ end }}
{{- $tag = toString $tag | default .Chart.AppVersion }}
{{- printf "%s%s%s" $repository (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag }}
{{- end }}

{{/* Takes (dict "root" $ "component" NAME), as does wasmgate.labels. */}}
{{- define "wasmgate.selectorLabels" -}}
app.kubernetes.io/name: {{ include "wasmgate.name" .root | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component | quote }}
{{- end }}

{{/* Existing monitors and network policies select on part-of, so it keeps Kubewarden's value. */}}
{{- define "wasmgate.labels" -}}
{{- $ours := include "wasmgate.selectorLabels" . | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/part-of" "kubewarden" }}
{{- $_ = set $ours "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ = set $ours "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- $_ = set $ours "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
{{- merge $ours (.root.Values.additionalLabels | default dict) | toYaml }}
{{- end }}

{{- define "wasmgate.annotations" -}}
{{- with .Values.additionalAnnotations -}}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (dict "root" $ "component" NAME "name" NAME), and "cluster" true for no namespace. */}}
{{- define "wasmgate.metadata" -}}
name: {{ .name | quote }}
{{- if not .cluster }}
namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "wasmgate.labels" . | nindent 2 }}
{{- with include "wasmgate.annotations" .root }}
{{ . }}
{{- end }}
{{- end }}

{{/* The names of the image pull Secrets, joined by commas. */}}
{{- define "wasmgate.pullSecrets" -}}
{{- $names := list }}
{{- range .Values.imagePullSecrets }}
{{- if kindIs "string" . }}{{ $names = append $names . }}{{ else }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* The part of a pod spec that all of the chart's pods share. */}}
{{- define "wasmgate.podSettings" -}}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with include "wasmgate.pullSecrets" . }}
imagePullSecrets:
  {{- range splitList "," . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity | default .Values.global.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations | default .Values.global.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.global.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{/* sidecar, custom, or nothing when no telemetry is exported. */}}
{{- define "wasmgate.telemetryMode" -}}
{{- if or .Values.telemetry.metrics .Values.telemetry.tracing }}{{ .Values.telemetry.mode }}{{ end }}
{{- end }}

{{/* A duration in the schema's form, in seconds. */}}
{{- define "wasmgate.seconds" -}}
{{- $total := 0 }}
{{- range regexFindAll "[0-9]+[hms]" . -1 }}
{{- $total = add $total (mul (atoi (regexFind "[0-9]+" .)) (get (dict "h" 3600 "m" 60 "s" 1) (regexFind "[hms]" .))) }}
{{- end }}
{{- $total }}
{{- end }}
