{{- if .Values.disruptionBudget.enabled }}
{{- range include "tensord.components" . | splitList " " }}
{{- $component := list $ . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tensord.componentName" $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $component | nindent 4 }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudget.maxUnavailable }}
  # A pod that serves nobody should not hold up its node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tensord.selector" $component | nindent 6 }}
{{- end }}
{{- end }}
