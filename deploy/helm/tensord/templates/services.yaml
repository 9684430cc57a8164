{{- $front := list . (ternary "proxy" "server" .Values.proxy.enabled) -}}
{{- $server := list . "server" -}}
# What clients call.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensord.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $front | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tensord.selector" $front | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secret }}tls{{ else }}kubernetes.io/h2c{{ end }}
---
# An address for each replica that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensord.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tensord.labels" $server | nindent 4 }}
    tensord/job: tensord
spec:
  clusterIP: None
  selector: {{- include "tensord.selector" $server | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secret }}tls{{ else }}kubernetes.io/h2c{{ end }}
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if .Values.proxy.enabled }}
{{- $proxy := list . "proxy" }}
---
# The proxies' metrics, which must stay off a Service that may face outwards.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensord.componentName" $proxy }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tensord.labels" $proxy | nindent 4 }}
    tensord/job: tensord-proxy
spec:
  clusterIP: None
  selector: {{- include "tensord.selector" $proxy | nindent 4 }}
  ports:
    - {name: metrics, port: 8404, targetPort: metrics}
{{- end }}
