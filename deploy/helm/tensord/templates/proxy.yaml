{{- if .Values.proxy.enabled -}}
{{- $proxy := list . "proxy" -}}
{{- $config := .Files.Get "files/haproxy.cfg" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tensord.componentName" $proxy }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $proxy | nindent 4 }}
data: {{- dict "haproxy.cfg" $config | toYaml | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tensord.componentName" $proxy }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensord.labels" $proxy | nindent 4 }}
spec:
  replicas: {{ int .Values.proxy.replicas }}
  selector:
    matchLabels: {{- include "tensord.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensord.labels" $proxy | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      {{- include "tensord.pod" $proxy | nindent 6 }}
      # The sleep below, the configuration's hard-stop-after, and a margin.
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds 30 5 }}
      {{- pick .Values.proxy "nodeSelector" "tolerations" | toYaml | nindent 6 }}
      containers:
        - name: haproxy
          image: {{ .Values.proxy.image | quote }}
          command: [haproxy, -W, -db, -f, /etc/tensord/proxy/haproxy.cfg]
          env:
            - name: PROXY_REPLICAS
              value: {{ include "tensord.name" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.proxy.clusterDomain }}
            # During a rollout, old and new replicas each hold a place.
            - name: PROXY_MAX_REPLICAS
              {{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled }}
              value: {{ max 64 (mul $most 2) | quote }}
            - {name: PROXY_LISTEN, value: "0.0.0.0:50051"}
            - {name: PROXY_STATUS_LISTEN, value: "0.0.0.0:8404"}
            {{- if .Values.tls.secret }}
            - {name: PROXY_TLS_CERT, value: /etc/tensord/tls/tls.pem}
            - {name: PROXY_REPLICA_CA, value: /etc/tensord/tls/ca.pem}
            - {name: PROXY_REPLICA_NAME, value: {{ include "tensord.serverName" . | quote }}}
            {{- end }}
            {{- if .Values.tls.clientSecret }}
            - {name: PROXY_TLS_CLIENT_CA, value: /etc/tensord/client-tls/ca.pem}
            - {name: PROXY_REPLICA_CERT, value: /etc/tensord/client-tls/tls.pem}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 8404}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 5
          lifecycle:
            # Serves on until the Service sends it no more connections.
            preStop:
              exec:
                command: [sleep, {{ int .Values.drain.delaySeconds | quote }}]
          resources: {{- toYaml .Values.proxy.resources | nindent 12 }}
          securityContext: {{- include "tensord.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/tensord/proxy, readOnly: true}
            {{- include "tensord.tlsMounts" . | nindent 12 }}
      volumes:
        - name: config
          configMap: {name: {{ include "tensord.componentName" $proxy }}}
        {{- include "tensord.tlsVolumes" . | nindent 8 }}
{{- end }}
