{{- define "tensord.args" -}}
- --listen=0.0.0.0:50051
- --metrics-listen=0.0.0.0:9464
- --devices={{ if .Values.gpu.count }}cuda{{ else }}cpu{{ end }}
- --drain-delay={{ int .Values.drain.delaySeconds }}s
- --drain-timeout={{ int .Values.drain.timeoutSeconds }}s
{{- if .Values.auth.none }}
- --no-auth
{{- end }}
{{- if .Values.auth.tokenFileSecret }}
- --token-file=/etc/tensord/tokens/tokens.toml
{{- end }}
{{- if .Values.tls.secret }}
- --tls-cert=/etc/tensord/tls/tls.pem
- --tls-key=/etc/tensord/tls/tls.pem.key
{{- end }}
{{- if .Values.tls.clientSecret }}
- --tls-client-ca=/etc/tensord/client-tls/ca.pem
{{- end }}
{{- if .Values.models.volume }}
- --model-dir=/models
{{- end }}
{{- if .Values.data.enabled }}
- --data-dir=/data
{{- end }}
{{- range $name, $value := .Values.flags }}
{{- /* YAML reads on and off as booleans, and Helm would print a million as 1e+06. */}}
{{- if kindIs "bool" $value }}{{ $value = ternary "on" "off" $value }}{{ end }}
{{- if not (kindIs "string" $value) }}{{ $value = toJson $value }}{{ end }}
- {{ printf "--%s=%s" $name $value | quote }}
{{- end }}
{{- end -}}

{{/* Asks gRPC's health service. The kubelet's own gRPC probe speaks no TLS. */}}
{{- define "tensord.healthProbe" -}}
{{- if .Values.tls.secret -}}
exec:
  command:
    - tensorctl
    - health
    - --address=127.0.0.1:50051
    - --timeout=4s
    - --tls-ca=/etc/tensord/tls/ca.pem
    - {{ printf "--tls-server-name=%s" (include "tensord.serverName" .) | quote }}
    {{- if .Values.tls.clientSecret }}
    - --tls-cert=/etc/tensord/client-tls/tls.pem
    - --tls-key=/etc/tensord/client-tls/tls.pem.key
    {{- end }}
{{- else -}}
grpc: {port: 50051}
{{- end }}
{{- end -}}

{{/* A restart loses resident tensors and mends no certificate, so this does not depend on one. */}}
{{- define "tensord.livenessProbe" -}}
{{- if .Values.tls.secret -}}
httpGet: {path: /metrics, port: metrics}
{{- else -}}
grpc: {port: 50051}
{{- end }}
{{- end -}}

{{/* With a data folder, logged updates get the timeout again to be folded. */}}
{{- define "tensord.graceSeconds" -}}
{{- add .Values.drain.delaySeconds (mul .Values.drain.timeoutSeconds (ternary 2 1 .Values.data.enabled)) 5 -}}
{{- end -}}

{{- define "tensord.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- with .Values.gpu.count -}}
{{- $gpus := dict $.Values.gpu.resourceName (int .) -}}
{{- $resources = mergeOverwrite $resources (dict "requests" $gpus "limits" $gpus) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}
