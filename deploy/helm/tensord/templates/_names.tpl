{{/* Short enough for the suffixes here, and for the hash in a StatefulSet's labels. */}}
{{- define "tensord.name" -}}
{{- $default := ternary .Release.Name (printf "%s-tensord" .Release.Name) (contains "tensord" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "tensord.kind" -}}
{{- ternary "StatefulSet" "Deployment" .Values.data.enabled -}}
{{- end -}}

{{- define "tensord.serverName" -}}
{{- .Values.tls.serverName | default (printf "%s.%s.svc" (include "tensord.name" .) .Release.Namespace) -}}
{{- end -}}

{{/* The rest take (list $ COMPONENT), where that is "server" or "proxy". */}}

{{- define "tensord.componentName" -}}
{{- include "tensord.name" (first .) }}{{ if eq (last .) "proxy" }}-proxy{{ end -}}
{{- end -}}

{{- define "tensord.selector" -}}
app.kubernetes.io/name: tensord
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "tensord.labels" -}}
{{ include "tensord.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* The components that the release has, between spaces. */}}
{{- define "tensord.components" -}}
server{{ if .Values.proxy.enabled }} proxy{{ end }}
{{- end -}}
