{{- if .Values.networkPolicy.enabled }}
{{- range include "tensord.components" . | splitList " " }}
{{- $component := list $ . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tensord.componentName" $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $component | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tensord.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule without peers would let everybody in, so it is left out. */}}
  ingress:
    {{- with $.Values.networkPolicy.clients }}
    - ports: [{port: grpc}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with $.Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if and $.Values.proxy.enabled (eq . "server") }}
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {{- include "tensord.selector" (list $ "proxy") | nindent 14 }}
    {{- end }}
{{- end }}
{{- end }}
