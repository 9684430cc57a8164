# Lets an InferenceService of this namespace name `runtime: tensord`. For all namespaces, change the
# kind to ClusterServingRuntime. Replace the image by your registry's copy.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  # There is no HTTP endpoint, so no format is selected unasked.
  protocolVersions: [grpc-v2]
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  containers:
    - name: kserve-container
      image: tensord:cpu
      args:
        - --listen=0.0.0.0:50051
        - --metrics-listen=0.0.0.0:9464
        - --model-dir=/mnt/models
        # As with KServe's other runtimes, the gateway checks callers. A TENSORD_TOKEN in the
        # InferenceService's env overrules this.
        - --no-auth
        # A runtime cannot set the pod's grace period, so these fit the default of 30 s.
        - --drain-delay=10s
        - --drain-timeout=15s
        - --log-format=json
      # Knative takes one port, and this name marks it as gRPC.
      ports:
        - {name: h2c, containerPort: 50051, protocol: TCP}
      # KServe's default only opens a connection, which succeeds before the models have loaded.
      readinessProbe:
        grpc: {port: 50051}
        periodSeconds: 5
        timeoutSeconds: 3
        failureThreshold: 3
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
