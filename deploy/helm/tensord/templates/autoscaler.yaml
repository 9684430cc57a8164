{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "tensord.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensord.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ include "tensord.kind" . }}
    name: {{ include "tensord.name" . }}
  {{- with .Values.autoscaling }}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- with .queueMilliseconds }}
    - type: Pods
      pods:
        metric: {name: tensord_queue_wait_seconds}
        target: {type: AverageValue, averageValue: {{ int . }}m}
    {{- end }}
    {{- with .cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int . }}}
    {{- end }}
  behavior:
    # Near saturation the wait grows much faster than the load, so its ratio to the target asks for
    # too many replicas. Each step is given time to show in the metric's two minutes.
    scaleUp:
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: {{ int .scaleDownAfterSeconds }}
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
  {{- end }}
{{- end }}
