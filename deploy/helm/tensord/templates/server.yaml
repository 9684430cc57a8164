{{- include "tensord.check" . -}}
{{- $server := list . "server" -}}
apiVersion: apps/v1
kind: {{ include "tensord.kind" . }}
metadata:
  name: {{ include "tensord.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $server | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ int .Values.rollout.minReadySeconds }}
  selector:
    matchLabels: {{- include "tensord.selector" $server | nindent 6 }}
  {{- if .Values.data.enabled }}
  serviceName: {{ include "tensord.name" . }}-headless
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.data.size | quote }}}
        {{- with .Values.data.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds .Values.rollout.minReadySeconds 600 }}
  strategy:
    rollingUpdate: {{- pick .Values.rollout "maxSurge" "maxUnavailable" | toYaml | nindent 6 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "tensord.labels" $server | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "tensord.pod" $server | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "tensord.graceSeconds" . }}
      {{- range $key := list "initContainers" "nodeSelector" "affinity" "runtimeClassName" "serviceAccountName" }}
      {{- with get $.Values $key }}{{ dict $key . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      tolerations:
        {{- if .Values.gpu.count }}
        - {key: {{ .Values.gpu.resourceName | quote }}, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with .Values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      containers:
        - name: tensord
          {{- $tag := .Values.image.tag | default (ternary "cpu" "latest" (not .Values.gpu.count)) }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "tensord.args" . | nindent 12 }}
          env:
            {{- with .Values.auth.tokenSecret }}
            - name: TENSORD_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Health is NOT_SERVING while the models load, which must not count against liveness.
          startupProbe:
            {{- include "tensord.healthProbe" . | nindent 12 }}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: {{ div (add .Values.startupSeconds 1) 2 }}
          readinessProbe:
            {{- include "tensord.healthProbe" . | nindent 12 }}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          livenessProbe:
            {{- include "tensord.livenessProbe" . | nindent 12 }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- include "tensord.resources" . | nindent 12 }}
          securityContext: {{- include "tensord.containerSecurity" . | nindent 12 }}
          volumeMounts:
            {{- include "tensord.tlsMounts" . | nindent 12 }}
            {{- if .Values.auth.tokenFileSecret }}
            - {name: tokens, mountPath: /etc/tensord/tokens, readOnly: true}
            {{- end }}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true, subPath: {{ quote .Values.models.subPath }}}
            {{- end }}
            {{- if .Values.data.enabled }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        {{- include "tensord.tlsVolumes" . | nindent 8 }}
        {{- with .Values.auth.tokenFileSecret }}
        - name: tokens
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # 0440
            items: [{key: tokens.toml, path: tokens.toml}]
        {{- end }}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
