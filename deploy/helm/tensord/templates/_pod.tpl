{{/* What the pods of both components share. Takes (list $ COMPONENT). */}}
{{- define "tensord.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
# These would be variables that begin with TENSORD_, like the server's own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with $values.userId }}
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  fsGroup: {{ int64 . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "tensord.selector" . | nindent 8 }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "tensord.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end -}}

{{/*
The volume of a TLS Secret. Takes (list VOLUME SECRET). HAProxy looks for the key of FILE in FILE.key.
Listing the keys makes a Secret that lacks one fail in the pod's events, by its name.
*/}}
{{- define "tensord.tlsVolume" -}}
- name: {{ first . }}
  secret:
    secretName: {{ last . | quote }}
    defaultMode: 288 # 0440
    items:
      - {key: tls.crt, path: tls.pem}
      - {key: tls.key, path: tls.pem.key}
      - {key: ca.crt, path: ca.pem}
{{- end -}}

{{- define "tensord.tlsVolumes" -}}
{{- with .Values.tls.secret }}
{{ include "tensord.tlsVolume" (list "tls" .) }}
{{- end }}
{{- with .Values.tls.clientSecret }}
{{ include "tensord.tlsVolume" (list "client-tls" .) }}
{{- end }}
{{- end -}}

{{- define "tensord.tlsMounts" -}}
{{- if .Values.tls.secret }}
- {name: tls, mountPath: /etc/tensord/tls, readOnly: true}
{{- end }}
{{- if .Values.tls.clientSecret }}
- {name: client-tls, mountPath: /etc/tensord/client-tls, readOnly: true}
{{- end }}
{{- end -}}
