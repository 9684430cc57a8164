{{- $labels := merge (include "tensord.labels" (list . "server") | fromYaml) .Values.monitoring.labels -}}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tensord.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
    matchExpressions: [{key: tensord/job, operator: Exists}]
  jobLabel: tensord/job
  endpoints: [{port: metrics, interval: 15s}]
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- $release := printf "job=\"tensord\", namespace=%q, service=\"%s-headless\"" .Release.Namespace (include "tensord.name" .) }}
{{- $rules := .Files.Get "files/alerts.yml" | replace "job=\"tensord\"" $release | fromYaml }}
{{- /* absent() drops the labels by which an alert is routed. */}}
{{- range (first $rules.groups).rules }}
{{- $_ := merge .labels (dict "namespace" $.Release.Namespace "service" (printf "%s-headless" (include "tensord.name" $))) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tensord.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tensord.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data: {{- dict "tensord.json" (.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
